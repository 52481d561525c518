import { join } from "node:path";
import type { Logger } from "../log/logger.ts";
import { fileLogger } from "../log/writers.ts";
import { toolrackHome } from "./home.ts";

export function homeLogger(): Logger {
  return fileLogger(join(toolrackHome(), "log"));
}
