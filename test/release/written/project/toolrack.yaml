servers:
  p:
    command: node
    args:
      - puppet.mjs
      - '{"tools":[{"name":"echo","description":"Two lines,\nwith é and \u200b.","inputSchema":{"type":"object","properties":{"text":{"type":"string"}}},"title":"Echo","annotations":{"readOnlyHint":true},"_meta":{"kind":"x"}},{"name":"repeat","description":"The repeat tool.","inputSchema":{"type":"object"}},{"name":"remove","description":"The remove tool.","inputSchema":{"type":"object"}},{"name":"retool","description":"The retool tool.","inputSchema":{"type":"object"}}]}'
    plan_tools: [echo]
  docs:
    url: http://docs.test/mcp
agents:
  bot:
    tools: ["p:*"]
    deny: ["p:retool"]
  configured:
    tools: ["p:echo"]
    key: { env: CONFIGURED_KEY }
rules:
  - { tools: ["p:remove"], effect: ask, reason: "removals need a second look" }
approvals:
  wait_seconds: 1
audit:
  arguments: true
