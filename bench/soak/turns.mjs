/** Returns a function that runs each piece of work once the earlier ones have ended. */
export function turns() {
  let last = Promise.resolve();
  return (work) => {
    last = last.then(work);
    return last;
  };
}
