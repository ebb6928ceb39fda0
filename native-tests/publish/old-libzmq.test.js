import t from "tap";
import { OldLibzmq } from "../../dist/transport/publish/daemon/old-libzmq.js";

const NAT = "192.0.2.1";

function setUp() {
  const old = new OldLibzmq();
  const hangUp = (name, ...lives) => {
    for (const livedMs of lives) old.noteHangUp(name, NAT, livedMs, 0);
  };
  const connect = ({ address = NAT, nameBytes = 4, now = 5000 } = {}) => {
    const peer = { closed: false, close: () => Object.assign(peer, { closed: true }) };
    const recognised = old.recognise(peer, address, nameBytes, now);
    return Object.assign(peer, { greeting: recognised ? `3 as ${recognised.name ?? "nobody"}` : "2" });
  };
  return { old, hangUp, connect };
}

t.test("a subscriber that hangs up twice after 30 s comes back under ZMTP 3, with its name", async (t) => {
  const { old, hangUp, connect } = setUp();
  hangUp("web1", 30_010, 45_000, 29_990, 12_000, 29_000);
  t.equal(connect().greeting, "2", "once may be chance, and a longer life clears it");
  hangUp("web1", 30_000);
  t.same([connect({ address: "192.0.2.2" }).greeting, connect({ nameBytes: 5 }).greeting], ["2", "2"]);
  const first = connect();
  old.noteClose(first, "web1");
  t.same([first.greeting, connect().greeting], ["3 as web1", "3 as web1"], "also if it replaces its socket");
  t.equal(connect({ now: 70_000 }).greeting, "2");
});

t.test("no connection keeps a name that may be another's", async (t) => {
  const both = setUp();
  both.hangUp("web1", 30_000, 30_000);
  both.hangUp("web2", 30_000, 30_000);
  t.equal(both.connect().greeting, "3 as nobody");

  const crowded = setUp();
  crowded.hangUp("web1", 30_000, 30_000);
  t.match([crowded.connect(), crowded.connect()], [{ closed: true }, { greeting: "3 as nobody", closed: false }]);

  const late = setUp();
  late.hangUp("web1", 30_000, 30_000);
  const neighbour = late.connect();
  late.old.disprove("web1");
  t.ok(neighbour.closed);
});
