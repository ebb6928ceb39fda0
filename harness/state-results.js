/** What a state run returns, for simulated minions. Each state needs only its `id`. */
export function stateResults(states) {
  const entries = states.map((state, index) => {
    const { id, name = id, fun = "file.managed", sls = "base", result = true, comment = "", duration = 10 } = state;
    const changes = state.changed ? { diff: "New file" } : {};
    const [module, action] = fun.split(".");
    const fields = { name, changes, result, comment, __sls__: sls, __run_num__: index, duration, __id__: id };
    return [[module, id, name, action].join("_|-"), fields];
  });
  return Object.fromEntries(entries);
}
