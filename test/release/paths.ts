/** Flattens the published descriptions of the product into lines, so that two releases can be compared. */

/** Each field of a JSON Schema as `servers.*.command`, and each value that a field lists as `mode=plan`. */
export function fieldsOf(schema, path = "", root = schema, within: string[] = []): string[] {
  if (typeof schema !== "object" || schema === null || within.includes(schema.$ref)) return [];
  const inside = (part, next = path) => fieldsOf(part, next, root, schema.$ref ? [...within, schema.$ref] : within);
  const below = (name: string) => (path ? `${path}.${name}` : name);
  const referred = schema.$ref
    ?.split("/")
    .slice(1)
    .reduce((part, name) => part[name], root);
  const values = schema.enum ?? ("const" in schema ? [schema.const] : []);
  return [
    ...values.map((value) => `${path}=${value}`),
    ...Object.entries(schema.properties ?? {}).flatMap(([name, part]) => [below(name), ...inside(part, below(name))]),
    ...[schema.additionalProperties, schema.items].flatMap((part) => inside(part, below("*"))),
    ...[referred, schema.anyOf, schema.oneOf, schema.allOf].flat().flatMap((part) => inside(part)),
  ];
}

/** Each route of an OpenAPI document, with its parameters and the fields of its JSON body. */
export function routesOf(document): Record<string, string[]> {
  const routes = Object.entries(document.paths).flatMap(([path, { parameters: shared = [], ...methods }]) =>
    Object.entries(methods).map(([method, { parameters = [], requestBody }]) => [
      `${method.toUpperCase()} ${path.replace(/\{\w+\}/g, "{}")}`,
      [
        ...[...shared, ...parameters].filter((parameter) => parameter.in !== "path").map(({ name }) => name),
        ...new Set(fieldsOf(requestBody?.content["application/json"]?.schema, "body", document)),
      ],
    ]),
  );
  return Object.fromEntries(routes);
}
