// For `node --import`: stands in for an OpenSSL whose policy forbids SHA-1 signatures, as on RHEL 9.
import crypto from "node:crypto";

const { sign } = crypto;
crypto.sign = (hash, ...rest) => {
  if (hash === "sha1") throw new Error("error:03000098:digital envelope routines::invalid digest");
  return sign(hash, ...rest);
};
