"""The page that trades the token for a cookie."""

import html
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from ganymede.http.context import Context
from ganymede.http.routing import Routes, read_body

FORM_LIMIT = 2**16

routes = Routes()

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Log in to Ganymede</title>
<link rel="icon" href="data:,">
<style>
  body {{ font: 14px/1.5 system-ui, sans-serif; display: grid; place-content: center; min-height: 80vh }}
  form {{ display: grid; gap: 10px; width: min(340px, 90vw) }}
  h1 {{ font-size: 20px; font-weight: 500; margin: 0 }}
  p {{ margin: 0 }}
  input, button {{ font: inherit; padding: 6px 10px }}
  button {{ background: #1976d2; color: white; border: 0; border-radius: 2px }}
  [role=alert] {{ color: #e53935 }}
</style>
<form method="post">
  <h1>Ganymede</h1>
  <label for="token">Enter the token from the address that the server printed.
    <code>jupyter server list</code> shows it too.</label>
  <input id="token" name="token" type="password" autofocus required>
  <p role="alert">{problem}</p>
  <button>Log in</button>
</form>
</html>
"""


@routes.on("GET", "/login")
async def show(context: Context, request: Request) -> Response:
    return _form("", 200)


@routes.on("POST", "/login")
async def log_in(context: Context, request: Request) -> Response:
    auth, base_url = context.auth, context.config.base_url
    given = parse_qs((await read_body(request, FORM_LIMIT)).decode("utf-8", "replace")).get("token", [""])[0]
    if not auth.is_token(given.strip()):
        return _form("That is not this server's token.", 403)
    wanted = request.query_params.get("next", "")
    is_ours = wanted.startswith(base_url) and not wanted.startswith(
        "//"
    )  # A backslash is escaped on the way out.
    response = RedirectResponse(wanted if is_ours else base_url, 303)
    response.raw_headers += auth.login_headers(request)
    return response


@routes.on("GET", "/logout")
async def log_out(context: Context, request: Request) -> Response:
    response = RedirectResponse(context.config.base_url + "login", 303)
    response.delete_cookie(context.auth.cookie_name, context.config.base_url)
    if login := context.auth.login(request):
        await context.auth.logins.end(login)
    return response


def _form(problem: str, status: int) -> Response:
    headers = {"content-security-policy": "frame-ancestors 'self'"}
    return HTMLResponse(_PAGE.format(problem=html.escape(problem)), status, headers)
