// Prints each call that reaches middleware. It writes to stderr, since stdout has the CLI's results.

/** @type {import("toolrack").Middleware} */
export default function trace(call, next) {
  console.error(`  trace   ${call.principal.name} calls ${call.tool}`);
  return next();
}
