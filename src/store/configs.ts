/** A path at which a config has been seen. */
export interface ConfigColumns {
  home: string;
  path: string;
  owner: string;
  folder: string | null;
  digest: string | null;
  name: string | null;
  seen_at: number;
}

export interface ConfigNameColumns {
  name: string;
  owner: string;
}
