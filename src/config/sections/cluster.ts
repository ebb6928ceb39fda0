import { texts } from "../setting.js";

export const clusterSettings = {
  nats: texts(),
};
