import { spawn } from "node:child_process";
import { bareHost } from "../util/hosts.js";

const MAX_PENDING_BYTES = 1024 * 1024;
const MAX_MESSAGE_BYTES = 8192;

export interface LogSink {
  write(line: string, level: number): void;
  close(): void;
}

export function isSyslogUrl(path: string): boolean {
  return /^(file|udp|tcp):\/\//.test(path);
}

/** Salt's `file:///dev/log/LOG_DAEMON` and `udp://host:514` forms, through `logger`: Node has no Unix datagrams. */
export function openSyslog(address: string, reportFailure: (reason: string) => void): LogSink {
  const url = new URL(address);
  const [, socketPath = "", facility = "user"] = /^(.*?)(?:\/LOG_(\w+))?$/i.exec(url.pathname) ?? [];
  const transport = url.protocol === "tcp:" ? "--tcp" : "--udp";
  const host = bareHost(url.hostname);
  const target = host ? [transport, "--server", host, "--port", url.port || "514"] : ["--socket", socketPath];
  const format = ["--tag", "brine-master", "--size", `${MAX_MESSAGE_BYTES}`, "--prio-prefix"];
  const logger = spawn("logger", [...target, ...format, "--priority", `${facility.toLowerCase()}.notice`], {
    stdio: ["pipe", "ignore", "ignore"],
  });
  logger.on("error", (error) => reportFailure(error.message));
  logger.on("exit", (code) => code && reportFailure(`"logger" ended with code ${code}; SIGHUP starts it again`));
  logger.stdin.on("error", () => {}); // The exit above says why.
  return {
    write(line, level) {
      if (logger.stdin.writableLength < MAX_PENDING_BYTES) logger.stdin.write(`<${severity(level)}>${line}`);
    },
    close: () => logger.stdin.end(),
  };
}

/** pino's fatal, error, warn and info as syslog's crit, err, warning and info; anything lower is debug. */
function severity(level: number): number {
  return ({ 60: 2, 50: 3, 40: 4, 30: 6 } as Record<number, number>)[level] ?? 7;
}
