/** Where programs keep credentials on Linux. A folder is listed whole only if no server's program is likely to be in it. */

import { userInfo } from "node:os";
import { delimiter, join } from "node:path";
import { resolvePath, userHome } from "../../config/home.ts";
import type { Environment } from "../../config/model.ts";
import { unlessThrown } from "../../errors/index.ts";

const OF_GEMINI = [
  ".gemini/settings.json",
  ".gemini/oauth_creds.json",
  ".gemini/mcp-oauth-tokens.json",
  ".gemini/.env",
];

const IN_HOME = [
  // Keys, keyrings and passwords
  ...[".ssh", ".gnupg", ".pki", ".password-store", ".netrc", ".authinfo", ".vault-token"],
  // Clouds and clusters
  ...[".aws", ".azure", ".kube", ".docker", ".dockercfg", ".oci", ".boto", ".s3cfg", ".databrickscfg"],
  ...[".terraformrc", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".fly/config.yml"],
  // Code hosts and package registries
  ...[".git-credentials", ".npmrc", ".yarnrc.yml", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml"],
  ...[".gem/credentials", ".m2/settings.xml", ".gradle/gradle.properties", ".composer/auth.json"],
  // Databases
  ...[".pgpass", ".pg_service.conf", ".postgresql", ".my.cnf", ".mylogin.cnf"],
  // MCP clients and agents
  ...[".toolrack", ".rune/mcp.json", ".mcp.json", ".mcp-auth", ".cursor/mcp.json", ".codeium/windsurf/mcp_config.json"],
  ...[".claude.json", ".claude/.credentials.json", ".claude/settings.json", ".claude/backups"],
  ...[
    ".codex/auth.json",
    ".codex/config.toml",
    ".codex/.credentials.json",
    ".codex/secrets",
    ".copilot/mcp-config.json",
  ],
  ...OF_GEMINI,
  ".kiro/settings/mcp.json",
  // Browsers and mail
  ...[".mozilla", ".thunderbird", "snap/firefox", "snap/chromium"],
  ...["org.mozilla.firefox", "com.google.Chrome", "org.chromium.Chromium"].map((app) => `.var/app/${app}`),
  // What was typed at a prompt
  ...[".bash_history", ".zsh_history", ".psql_history", ".mysql_history"],
];

/** By the variable that moves the folder: its usual place in the home, and the paths below it. */
const IN_BASE_FOLDERS: Readonly<Record<string, readonly [string, readonly string[]]>> = {
  XDG_CONFIG_HOME: [
    ".config",
    [
      ...["gcloud", "gh", "hub", "glab-cli", "git/credentials", "doctl", "rclone", "op", "sops/age"],
      ...["containers/auth.json", "helm/registry", "pypoetry/auth.toml", "composer/auth.json", "github-copilot"],
      ...["Claude", "Code/User", "Cursor/User", "zed/settings.json", "goose", "opencode/opencode.json"],
      ...["opencode/opencode.jsonc", "devin/config.json"],
      ...["google-chrome", "chromium", "BraveSoftware", "microsoft-edge", "vivaldi", "opera", "mozilla"],
    ],
  ],
  XDG_DATA_HOME: [
    ".local/share",
    ["keyrings", "kwalletd", "python_keyring", "opencode/auth.json", "fish/fish_history"],
  ],
  XDG_CACHE_HOME: [".cache", ["huggingface/token", "huggingface/stored_tokens"]],
};

/** Variables that name credentials elsewhere: the paths below their value, where `.` is the value itself. */
const MOVED_BY: Readonly<Record<string, readonly string[]>> = {
  ...Object.fromEntries(
    [
      ...["GNUPGHOME", "PASSWORD_STORE_DIR", "NETRC", "KUBECONFIG", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE"],
      ...["AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_CONFIG_DIR"],
      ...["CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS", "GH_CONFIG_DIR", "TF_CLI_CONFIG_FILE"],
      ...["NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "PGPASSFILE", "PGSERVICEFILE", "MCP_REMOTE_CONFIG_DIR"],
    ].map((variable) => [variable, ["."]]),
  ),
  CARGO_HOME: ["credentials", "credentials.toml"],
  CLAUDE_CONFIG_DIR: [".claude.json", ".credentials.json", "settings.json", "backups"],
  CODEX_HOME: ["auth.json", "config.toml", ".credentials.json", "secrets"],
  CURSOR_CONFIG_DIR: ["mcp.json"],
  GEMINI_CLI_HOME: OF_GEMINI,
  HF_HOME: ["token", "stored_tokens"],
  XDG_RUNTIME_DIR: ["containers/auth.json"],
};

const OF_THE_SYSTEM = [
  ...["/etc/shadow", "/etc/gshadow", "/etc/ssl/private", "/etc/krb5.keytab", "/run/secrets"],
  ...["rsa", "ecdsa", "ed25519"].map((kind) => `/etc/ssh/ssh_host_${kind}_key`),
];

/** Absolute, and they need not exist. A usual place stays listed when a variable names another. */
export function credentialPaths(env: Environment): string[] {
  const below = (folders: readonly string[], paths: readonly string[]): string[] =>
    folders.flatMap((folder) => paths.map((path) => join(folder, path)));
  const namedBy = (variable: string): string[] =>
    (env[variable] ?? "").split(delimiter).flatMap((path) => (path ? resolvePath(path, process.cwd(), env) : []));
  // ssh goes by the account, whatever `HOME` says. In a container the account may have no entry.
  const homes = [userHome(env), ...(unlessThrown(() => [userInfo().homedir]) ?? [])];
  return [
    ...new Set([
      ...below(homes, IN_HOME),
      ...Object.entries(IN_BASE_FOLDERS).flatMap(([variable, [usual, paths]]) =>
        below([...below(homes, [usual]), ...namedBy(variable)], paths),
      ),
      ...Object.entries(MOVED_BY).flatMap(([variable, paths]) => below(namedBy(variable), paths)),
      ...OF_THE_SYSTEM,
    ]),
  ];
}
