export const LONGEST_DNS_LABEL = 63;

export function sidecarService(agent: string, server: string): string {
  return `mcp-${agent}-${server}`;
}

export function sidecarAlias(agent: string, server: string): string {
  return `${agent.replaceAll("-", "_")}_${server}`;
}

export function networkName(stack: string, part?: string): string {
  return part === undefined ? `${stack}-network` : `${stack}-${part}-network`;
}

/** No stack's or agent's name has a dot, so no other network can have this name. */
export function toolsNetworkName(stack: string, agent: string): string {
  return `${stack}.${agent}.tools-network`;
}

/** The nearest name that Compose takes for a project. */
export function projectName(text: string): string {
  const name = text
    .toLowerCase()
    .replace(/[^a-z0-9_-]+/g, "-")
    .replace(/^[_-]+/, "");
  return name || "stack";
}
