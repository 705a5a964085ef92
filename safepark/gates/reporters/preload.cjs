// Each Node.js that a gate starts runs this first. It has jest and vitest write their results, however they are started.
const [, script = "", ...given] = process.argv;
const { SAFEPARK_RESULTS, SAFEPARK_IN_A_TEST } = process.env;
const file = `${SAFEPARK_RESULTS}/jest-${process.pid}.json`;
const isProgram = (names) => new RegExp(`[\\\\/](${names})(\\.[cm]?js)?$`).test(script);

if (SAFEPARK_RESULTS && !SAFEPARK_IN_A_TEST && require("worker_threads").isMainThread) {
  const count = process.argv.length;
  const end = given.includes("--") ? process.argv.indexOf("--") : count;
  if (isProgram("jest") || (isProgram("react-scripts") && given[0] === "test")) {
    process.argv.splice(end, 0, "--json", `--outputFile=${file}`);
  } else if (isProgram("vitest")) {
    process.argv.splice(end, 0, "--reporter=default", "--reporter=json", `--outputFile.json=${file}`);
  }
  if (process.argv.length > count || process.env.NODE_TEST_CONTEXT) process.env.SAFEPARK_IN_A_TEST = "1";
}
