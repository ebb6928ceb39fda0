import { port, text } from "../setting.js";

export const healthSettings = {
  interface: text("127.0.0.1"),
  port: port(4507),
};
