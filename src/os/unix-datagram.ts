// Node has no Unix datagram sockets, so this calls the C library.
import { getSystemErrorName } from "node:util";

const AF_UNIX = 1;
const SOCK_DGRAM = 2;
const SOCK_CLOEXEC = 0x80000;

/** Opens a socket, and gives the function that sends a datagram to `path`. A leading `@` marks an abstract address. */
export async function datagramSender(path: string): Promise<(text: string) => void> {
  const { default: koffi } = await import("koffi");
  const libc = koffi.load(null);
  const socket = libc.func("int socket(int domain, int type, int protocol)");
  const sendto = libc.func("long sendto(int fd, void *data, size_t size, int flags, void *address, uint length)");
  const checked = (result: number): number => {
    if (result < 0) throw new Error(`cannot send to ${path}: ${getSystemErrorName(-koffi.errno())}`);
    return result;
  };

  const address = Buffer.concat([
    new Uint8Array(Uint16Array.of(AF_UNIX).buffer),
    Buffer.from(path.replace(/^@/, "\0")),
  ]);
  const descriptor = checked(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return (text) => {
    const data = Buffer.from(text);
    checked(sendto(descriptor, data, data.length, 0, address, address.length));
  };
}
