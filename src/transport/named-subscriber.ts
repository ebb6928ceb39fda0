import { Subscriber } from "zeromq";

/** ZMQ_ROUTING_ID, which the binding does not offer on a subscriber. */
const ROUTING_ID = 5;

/** A ZeroMQ subscriber that gives the publish port a name, as a Salt minion's does. */
export class NamedSubscriber extends Subscriber {
  constructor(name: string, options: ConstructorParameters<typeof Subscriber>[0]) {
    super(options);
    this.setStringOption(ROUTING_ID, name);
  }
}
