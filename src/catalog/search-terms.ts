import { stemmer } from "stemmer";

const STOP_WORDS = new Set(
  `a about am an and another any are as at be been between but by can could did do does for from had has have how i if
  in into is it its me my of on onto or our please s should so some something t than that the their them then there
  these they this those to us was we were what when where which will with would you your`.split(/\s+/),
);

/** Scripts that put no space between words. */
const UNSPACED = /([\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}ー]+)/u;
const WORD = /[\p{L}\p{M}\p{N}]+/gu;
const CASE_CHANGE = /(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})/u;

/** Most words recur, and stemming them is most of the work of building an index. */
const KNOWN_WORDS = 20_000;
const known = new Map<string, string[]>();

const segmenter = new Intl.Segmenter("zh", { granularity: "word" });

/** The stems of a text's words, without those that say nothing. */
export function termsOf(text: string): string[] {
  const terms: string[] = [];
  for (const word of text.normalize("NFKC").match(WORD) ?? []) terms.push(...(known.get(word) ?? analyse(word)));
  return terms;
}

function analyse(word: string): string[] {
  const terms = partsOf(word)
    .map((part) => part.toLowerCase())
    .filter((part) => part !== "" && !STOP_WORDS.has(part))
    .map((part) => stemmer(part));
  if (known.size >= KNOWN_WORDS) known.clear();
  known.set(word, terms);
  return terms;
}

function partsOf(word: string): string[] {
  if (!UNSPACED.test(word)) return splitByCase(word);
  return word
    .split(UNSPACED)
    .flatMap((run) =>
      UNSPACED.test(run) ? Array.from(segmenter.segment(run), ({ segment }) => segment) : splitByCase(run),
    );
}

/** The whole is kept too, so that `github` finds `GitHub`. */
function splitByCase(word: string): string[] {
  const parts = word.split(CASE_CHANGE);
  return parts.length > 1 ? [word, ...parts] : parts;
}

/** Words that software uses for one another. */
const GROUPS = [
  "create make new generate",
  "add insert append put",
  "delete remove erase drop clear",
  "edit update modify change",
  "get fetch retrieve read",
  "show view display list get",
  "search find lookup look query",
  "write save store",
  "run execute start launch evaluate",
  "stop kill terminate end close quit",
  "move rename",
  "copy duplicate clone",
  "merge combine join",
  "split divide",
  "convert transform turn export",
  "compare diff difference",
  "check validate verify",
  "open navigate visit",
  "select choose pick",
  "calculate compute",
  "summarize summary",
  "draw plot chart graph diagram",
  "done complete finish",
  "latest newest recent current",
  "multiple several many batch",
  "folder directory dir",
  "image picture photo",
  "document doc documentation",
  "spreadsheet sheet workbook",
  "url link",
  "web internet online",
  "webpage website site page",
  "repository repo",
  "package library module",
  "dependency deps",
  "database db",
  "config configuration settings",
  "info information details metadata",
  "statistics stats metrics",
  "history log",
  "command shell terminal",
  "task todo",
  "user account",
  "error bug issue problem",
  "email mail",
].map(termsOf);

export function synonymsOf(term: string): string[] {
  const related = GROUPS.filter((group) => group.includes(term)).flat();
  return [...new Set(related)].filter((other) => other !== term);
}
