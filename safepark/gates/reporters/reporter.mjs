// This is a reporter for `node --test`. Unlike its JUnit reporter, it names each test's file in every version.
import { appendFileSync, readFileSync } from "node:fs";
import { resolve } from "node:path";

export default async function* report(events) {
  const results = `${process.env.SAFEPARK_RESULTS}/node-${process.pid}.jsonl`;
  const open = [];
  for await (const { type, data } of events) {
    if (type === "test:start") open.splice(data.nesting, Infinity, data.name);
    if (process.env.SAFEPARK_IN_A_TEST || (type !== "test:pass" && type !== "test:fail")) continue;
    const { file, details: { type: kind, error } = {} } = data;
    if (kind === "suite" && (!error || error.failureType === "subtestsFailed")) continue;
    // A file is reported itself if it has run no test. That is a pass only for a plain script.
    const isFile = data.nesting === 0 && resolve(data.name) === file;
    if (isFile && !error && readFileSync(file, "utf8").includes("node:test")) continue;
    const names = isFile ? [] : [...open.slice(0, data.nesting), data.name];
    const isSkipped = data.skip !== undefined || data.todo !== undefined;
    const status = isSkipped ? "skipped" : error ? "failed" : "passed";
    const message = String(error?.cause?.message ?? error?.message ?? "");
    appendFileSync(results, JSON.stringify({ file, names, status, message }) + "\n");
  }
}
