/** Salt configuration with one option a line. JSON is valid YAML; an undefined value leaves the option out. */
export function configText(options) {
  return Object.entries(options)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${name}: ${JSON.stringify(value)}\n`)
    .join("");
}
