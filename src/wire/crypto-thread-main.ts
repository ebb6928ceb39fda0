// The program of a crypto thread. It answers in the order in which it was asked.
import { getPriority, setPriority } from "node:os";
import { type MessagePort, parentPort } from "node:worker_threads";
import { errorMessage } from "../util/errors.js";
import { type Arguments, movable, runTask, type TaskName, type TaskReply } from "./crypto-tasks.js";

const NICER_BY = 5;
const NICEST = 19;

try {
  // On Linux this holds for one thread. Where cores are short, the thread that serves all minions goes first.
  if (process.platform === "linux") setPriority(Math.min(NICEST, getPriority() + NICER_BY));
} catch {
  // A sandbox may forbid it, which only costs latency.
}

const port = parentPort as MessagePort;
port.on("message", ([name, args]: [TaskName, Arguments<TaskName>]) => {
  try {
    const result = runTask(name, args);
    port.postMessage([result] satisfies TaskReply, movable([result].flat()));
  } catch (error) {
    port.postMessage([undefined, errorMessage(error)] satisfies TaskReply);
  }
});
