export type FamilyName = "openai" | "anthropic";

interface Failure {
  readonly status: number;
  readonly code: string;
  readonly message: string;
}

interface Family {
  credentials(key: string): Record<string, string>;
  /** An error of the gateway's own, as the family's clients read one. */
  errorBody(failure: Failure): object;
  /** The variables that send the family's clients to `url`. One with no value is to be unset. */
  variables(url: string, key: string): Record<string, string | undefined>;
}

const ERROR_TYPES: Readonly<Record<number, string>> = {
  400: "invalid_request_error",
  401: "authentication_error",
  402: "billing_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
};

const typeOf = (status: number): string => ERROR_TYPES[status] ?? "api_error";

export const FAMILIES: Readonly<Record<FamilyName, Family>> = {
  openai: {
    credentials: (key) => ({ authorization: `Bearer ${key}` }),
    errorBody: ({ status, code, message }) => ({ error: { message, type: typeOf(status), param: null, code } }),
    variables: (url, key) => ({ OPENAI_BASE_URL: `${url}/v1`, OPENAI_API_BASE: `${url}/v1`, OPENAI_API_KEY: key }),
  },
  anthropic: {
    credentials: (key) => ({ "x-api-key": key }),
    errorBody: ({ status, message }) => ({ type: "error", error: { type: typeOf(status), message } }),
    // Clients send the token as a Bearer key, which the gateway would read in place of x-api-key.
    variables: (url, key) => ({ ANTHROPIC_BASE_URL: url, ANTHROPIC_API_KEY: key, ANTHROPIC_AUTH_TOKEN: undefined }),
  },
};

export const FAMILY_NAMES = Object.keys(FAMILIES) as FamilyName[];

export type Headers = Readonly<Record<string, string | string[] | undefined>>;

const HOP_BY_HOP = /^(connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|content-length)$/;
const CREDENTIALS = /^(authorization|cookie|(.*-)?api-key)$/;
const FOR_THE_GATEWAY = /^(host|expect|x-toolrack-.*)$/;
/** These speak for the provider's origin, and would be taken for the gateway's. */
const OF_THE_ORIGIN = /^(set-cookie|alt-svc|strict-transport-security|access-control-.*)$/;

export function headersForProvider(headers: Headers): Headers {
  // The answer is searched for the provider's key, so it is wanted as plain text.
  return { ...without(headers, CREDENTIALS, FOR_THE_GATEWAY), "accept-encoding": "identity" };
}

export function headersForAgent(headers: Headers, redact: (text: string) => string): Headers {
  const kept = Object.entries(without(headers, CREDENTIALS, OF_THE_ORIGIN, /^content-encoding$/));
  return Object.fromEntries(kept.map(([name, value = []]) => [name, [value].flat().map(redact)]));
}

function without(headers: Headers, ...patterns: RegExp[]): Headers {
  const ofThisHop = String(headers.connection ?? "")
    .toLowerCase()
    .split(/\s*,\s*/);
  const isDropped = (name: string): boolean =>
    ofThisHop.includes(name) || [HOP_BY_HOP, ...patterns].some((pattern) => pattern.test(name));
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !isDropped(name)));
}
