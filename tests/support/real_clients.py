"""Each function points a real client at a scripted model, and returns its headless command."""

import json

STRAY = "nohup setsid python3 -m http.server --bind 127.0.0.1 0 >/dev/null 2>&1 & sleep 1"


def claude_code(world, model):
    world.env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "dummy", "DISABLE_AUTOUPDATER": "1"}
    world.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return ["claude", "-p", "migrate", "--allowedTools", "Bash"]


def codex(world, model):
    world.env |= {"DUMMY_KEY": "dummy"}
    provider = f'name = "scripted"\nbase_url = "{model.url}/v1"\nenv_key = "DUMMY_KEY"\nwire_api = "responses"'
    config = 'model_provider = "scripted"\ncheck_for_update_on_startup = false\n'
    config += f"[analytics]\nenabled = false\n[model_providers.scripted]\n{provider}\n"
    world.write({".codex/config.toml": config}, world.user_home)
    return ["codex", "exec", "--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access", "migrate"]


def gemini(world, model):
    world.env |= {"GOOGLE_GEMINI_BASE_URL": model.url, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "model": {"name": "gemini-2.5-pro"}}
    settings |= {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    world.write({".gemini/settings.json": json.dumps(settings)}, world.user_home)
    return ["gemini", "--yolo", "-p", "migrate"]


CLIENTS = {"claude-code": claude_code, "codex": codex, "gemini": gemini}


def copilot(world, model):
    world.env |= {"COPILOT_PROVIDER_BASE_URL": f"{model.url}/v1", "COPILOT_MODEL": "scripted"}
    world.env |= {"COPILOT_OFFLINE": "true", "COPILOT_AUTO_UPDATE": "false"}
    return ["copilot", "-p", "migrate", "--allow-all-tools"]


def opencode(world, model):
    world.env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
    world.env |= {"npm_config_offline": "true"}  # before it loads a plugin, it tries to fetch its own package for them
    options = {"baseURL": f"{model.url}/v1", "apiKey": "dummy"}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
    settings = {"model": "scripted/m", "provider": {"scripted": provider}}
    world.write({".config/opencode/opencode.json": json.dumps(settings)}, world.user_home)
    return ["opencode", "run", "migrate"]


LOOPING = CLIENTS | {"copilot": copilot, "opencode": opencode}
