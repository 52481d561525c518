import { byCommand } from "../../outputs/note.ts";
import { DEFAULT_MAX_OUTPUT_CHARS, forStdout, print, quoted } from "../output.ts";
import { callerFlags, type ViewFlags, withView } from "../session.ts";

interface OutputFlags extends ViewFlags {
  readonly offset?: number;
  readonly grep?: string;
}

export function output(id: string, flags: OutputFlags): Promise<void> {
  const { offset, grep, maxOutputChars = DEFAULT_MAX_OUTPUT_CHARS } = flags;
  return withView(flags, undefined, async (view) => {
    const page = await view.output(id, { offset, grep, maxOutputChars });
    if (flags.json) return print(JSON.stringify(page));
    if (page.text !== "") print(forStdout(page.text));
    if (page.next === undefined) return;
    const reader = byCommand((grep === undefined ? "" : ` --grep=${quoted(grep)}`) + callerFlags(flags));
    print(`[Read to ${page.next} of ${page.total}. For more: ${reader(id, page.next)}\n]`);
  });
}
