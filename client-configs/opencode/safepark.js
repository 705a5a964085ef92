// Written by `safepark install`.
const SETUP = {"hook": ["safepark", "hook", "--client", "opencode"], "held": ["bash", "edit", "write", "apply_patch"], "variable": "SAFEPARK_OPENCODE_SESSION"};

// Passes opencode's events to `safepark hook`, in the shape of Claude Code's. A hook that fails stops nothing.
import { execFile } from "node:child_process";

const WAKES_THE_MODEL = 2;
const ANSWERS = ["text", "reasoning", "tool"];

export const Safepark = async ({ client, directory }) => {
  const conversations = new Map(); // by session; a sub-agent's session counts as part of the one that started it
  const started = new Set();
  const retrying = new Map(); // by conversation, the hook that was told so
  const closing = new AbortController();

  async function conversationOf(id) {
    if (!conversations.has(id)) {
      const parent = (await client.session.get({ path: { id } }).catch(() => null))?.data?.parentID;
      conversations.set(id, parent ? await conversationOf(parent) : id);
    }
    return conversations.get(id);
  }

  async function run(name, session, fields, flags, timeout) {
    const event = { hook_event_name: name, session_id: await conversationOf(session), cwd: directory, ...fields };
    const [program, ...rest] = SETUP.hook;
    return new Promise((resolve) => {
      const options = { timeout, signal: closing.signal, windowsHide: true };
      const hook = execFile(program, [...rest, ...flags], options, (error, stdout, stderr) =>
        resolve({ code: error?.code, stdout, stderr }),
      );
      hook.stdin.on("error", () => {}).end(JSON.stringify(event));
    });
  }

  async function ask(name, session, fields = {}) {
    try {
      return JSON.parse((await run(name, session, fields, [], 60_000)).stdout).hookSpecificOutput;
    } catch {
      return {};
    }
  }

  async function awaitWake(id, voice) {
    const { code, stderr } = await run("Stop", id, {}, ["--rewake"], 0);
    if (code === WAKES_THE_MODEL) {
      await client.session.promptAsync({ path: { id }, body: { ...voice, parts: [{ type: "text", text: stderr }] } });
    }
  }

  const voices = new Map(); // the agent and model of each conversation's last prompt, which a wake keeps

  return {
    "chat.message": async ({ sessionID, variant }, { message, parts }) => {
      if ((await conversationOf(sessionID)) !== sessionID) return;
      voices.set(sessionID, { agent: message.agent, model: message.model, variant });
      const answers = started.has(sessionID) ? [] : [await ask("SessionStart", sessionID)];
      started.add(sessionID);
      const prompt = parts.map((part) => part.text ?? "").join("\n");
      answers.push(await ask("UserPromptSubmit", sessionID, { prompt }));
      const text = answers.map((answer) => answer.additionalContext).find(Boolean);
      if (text && parts.length) {
        const id = `${parts.at(-1).id}s`;
        parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
      }
    },

    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      if (!SETUP.held.includes(tool) && !tool.startsWith("safepark_")) return;
      const answer = await ask("PreToolUse", sessionID, { tool_name: tool, tool_input: args, tool_use_id: callID });
      if (answer.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason);
    },

    "tool.execute.after": async ({ tool, sessionID, callID, args }, result) => {
      const call = { tool_name: tool, tool_input: args, tool_use_id: callID };
      const ending = tool === "bash" ? { exit_code: result.metadata?.exit, output: result.output } : {};
      const whose = (await conversationOf(sessionID)) === sessionID ? {} : { agent_id: sessionID };
      const { additionalContext: text } = await ask("PostToolUse", sessionID, { ...call, ...ending, ...whose });
      if (text && result.content) result.content.push({ type: "text", text });
      else if (text) result.output += `\n\n${text}`;
    },

    "shell.env": async ({ sessionID }, { env }) => {
      if (sessionID) env[SETUP.variable] = await conversationOf(sessionID);
    },

    event: async ({ event }) => {
      const { part, status, sessionID: id = part?.sessionID } = event.properties ?? {};
      if (!started.has(id)) return;
      if (event.type === "session.compacted") await ask("PreCompact", id);
      if (status?.type === "retry") retrying.set(id, ask("Retrying", id, { error: status.message }));
      if (retrying.has(id) && ANSWERS.includes(part?.type)) {
        const told = retrying.get(id);
        retrying.delete(id);
        await told.then(() => ask("Answered", id));
      }
      if (event.type === "session.idle") {
        await ask("Stop", id);
        awaitWake(id, voices.get(id)).catch(() => {});
      }
    },

    dispose: async () => closing.abort(),
  };
};
