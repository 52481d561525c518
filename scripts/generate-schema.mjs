// Writes the JSON Schema for editors. Run it after a build: node scripts/generate-schema.mjs
import { writeFileSync } from "node:fs";
import { jsonSchema } from "../dist/config/schema.js";

writeFileSync(new URL("../schema/toolrack.schema.json", import.meta.url), `${JSON.stringify(jsonSchema(), null, 2)}\n`);
