# yaml-language-server: $schema=../../schema/toolrack.schema.json
servers:
  fs:
    command: node
    args: [../../node_modules/@modelcontextprotocol/server-filesystem/dist/index.js, notes]
    cwd: . # relative to this file

agents:
  reader:
    tools: ["fs:read_text_file"]

rules:
  - tools: ["fs:read_text_file"]
    when: "args.path != 'todo.txt'"
    effect: deny
    reason: only the to-do list is shared

middleware: [./trace.mjs]
