// The program of a crypto thread. It answers in the order in which it was asked.
import { type MessagePort, parentPort } from "node:worker_threads";
import { errorMessage } from "../util/errors.js";
import { type Arguments, movable, runTask, type TaskName, type TaskReply } from "./crypto-tasks.js";

const port = parentPort as MessagePort;
port.on("message", ([name, args]: [TaskName, Arguments<TaskName>]) => {
  try {
    const result = runTask(name, args);
    port.postMessage([result] satisfies TaskReply, movable([result].flat()));
  } catch (error) {
    port.postMessage([undefined, errorMessage(error)] satisfies TaskReply);
  }
});
// The first reply says that the thread has come up.
port.postMessage([undefined] satisfies TaskReply);
