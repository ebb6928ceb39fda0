import { fileURLToPath } from "node:url";

/** The Python program that ships in this package. */
export const PYTHON_PROGRAM = fileURLToPath(new URL("../../python/main.py", import.meta.url));
