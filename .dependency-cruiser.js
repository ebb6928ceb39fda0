// The layers of src/, highest first. docs/architecture.md says what each folder holds.
const LAYERS = [
  ["bin", "cli"],
  ["master"],
  ["client", "minion", "control"],
  ["cluster"],
  ["requests"],
  ["jobs", "fleet", "auth", "keys", "roots", "pillar", "files", "mine", "minion-data", "events", "targeting", "acl"],
  ["workers"],
  ["transport"],
  ["observability", "config"],
  ["wire", "yaml", "python-compat"],
  ["os", "util"],
];

const inFolders = (folders) => `^src/(${folders.join("|")})/`;

const rules = [
  ...LAYERS.slice(1).map((folders, index) => ({
    name: "imports-point-down",
    from: { path: inFolders(folders) },
    to: { path: inFolders(LAYERS.slice(0, index + 1).flat()) },
  })),
  { name: "no-cycle", from: { path: "^src/" }, to: { circular: true } },
  { name: "no-cycle-of-folders", scope: "folder", from: { path: "^src/[^/]+$" }, to: { circular: true } },
  {
    name: "every-file-is-in-a-layer",
    from: {},
    to: { path: "^src/", pathNot: inFolders(LAYERS.flat()) },
  },
  { name: "only-tests-import-tests", from: { pathNot: "^native-tests/" }, to: { path: "^native-tests/" } },
];

export default {
  forbidden: rules.map((rule) => ({ severity: "error", ...rule })),
  // Imports of types count too, since they tie a reader down as much as any other.
  options: {
    tsPreCompilationDeps: true,
    tsConfig: { fileName: "tsconfig.json" },
    exclude: "^(dist|\\.cache)/|node_modules",
  },
};
