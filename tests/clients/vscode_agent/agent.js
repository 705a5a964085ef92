// Stands in for VS Code's agent loop, which needs a sign-in. The MCP client and the terminal are VS Code's own.
// It takes its steps from numbered files, and runs the installed hooks as that loop does.
const { execSync } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const vscode = require("vscode");

const pause = () => new Promise((resolve) => setTimeout(resolve, 100));

function hook(name, fields) {
  const file = `${os.homedir()}/.copilot/hooks/safepark-vscode.json`;
  const [{ command }] = JSON.parse(fs.readFileSync(file)).hooks[name];
  const cwd = vscode.workspace.workspaceFolders[0].uri.fsPath;
  const event = { timestamp: new Date().toISOString(), hook_event_name: name, session_id: "chat", cwd, ...fields };
  return execSync(command, { cwd, input: JSON.stringify(event) }).toString();
}

async function take([kind, input]) {
  if (kind === "shell") {
    const denial = hook("PreToolUse", { tool_name: "run_in_terminal", tool_input: { command: input } });
    if (!denial) vscode.window.createTerminal({ shellPath: "/bin/sh" }).sendText(input);
    return denial;
  }
  const name = `mcp_safepark_${kind}`;
  while (!vscode.lm.tools.some((tool) => tool.name === name)) {
    await vscode.commands.executeCommand("workbench.mcp.startServer", "*");
    await pause();
  }
  hook("PreToolUse", { tool_name: name, tool_input: input });
  return (await vscode.lm.invokeTool(name, { input })).content[0].value;
}

exports.activate = async () => {
  for (let number = 0; ; number++) {
    const step = `${os.homedir()}/steps/${number}`;
    while (!fs.existsSync(step)) await pause();
    const result = await take(JSON.parse(fs.readFileSync(step))).catch(String);
    fs.writeFileSync(`${step}.partial`, result);
    fs.renameSync(`${step}.partial`, `${step}.result`);
  }
};
