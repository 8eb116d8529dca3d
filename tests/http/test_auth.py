import httpx
import pytest
from websockets.exceptions import InvalidStatus


@pytest.fixture
def stranger(stack):
    return lambda client: stack.enter_context(httpx.Client(base_url=client.base_url, trust_env=False))


def handshake_status(client, path="api/events/subscribe", **options):
    try:
        return client.websocket(path, **options).response.status_code
    except InvalidStatus as refused:
        return refused.response.status_code


@pytest.mark.parametrize(
    "path", ["", "api/kernels", "api/status", "api/nothing", "kernelspecs/a/b", "api/../api/me"]
)
@pytest.mark.parametrize("token", [None, "", "wrong", "é"])
def test_all_but_the_version_needs_the_token(client, stranger, path, token):
    browser = stranger(client)
    assert browser.get(path, params={} if token is None else {"token": token}).status_code == 403
    assert (browser.get("api").status_code, dict(browser.cookies)) == (200, {})


def test_the_token_is_taken_three_ways(client, stranger):
    for scheme in ("token", "Bearer"):
        assert (
            stranger(client).get("api/me", headers={"authorization": f"{scheme} {client.token}"}).is_success
        )
    assert handshake_status(client, additional_headers={}) == 403
    assert (
        handshake_status(client, f"api/events/subscribe?token={client.token}", additional_headers={}) == 101
    )

    browser = stranger(client)
    assert "HttpOnly" in browser.get("api/me", params={"token": client.token}).headers["set-cookie"]
    assert client.token not in str(browser.cookies)
    assert browser.get("api/me").is_success
    cookie = "; ".join(f"{name}={value}" for name, value in browser.cookies.items())
    assert handshake_status(client, additional_headers={"cookie": cookie}) == 101
    for xsrf, status in [("", 403), ("wrong", 403), (browser.cookies["_xsrf"], 201)]:
        assert (
            browser.post("api/kernels", json={"name": "fake"}, headers={"x-xsrftoken": xsrf}).status_code
            == status
        )


@pytest.mark.parametrize("token", ["", "secret"])
def test_other_hosts_and_origins_are_refused_even_with_auth_off(serve, token):
    client = serve(token=token)
    port = client.address[1]
    assert client.get(
        "api/me", headers={"host": f"localhost:{port}", "origin": f"http://localhost:{port}"}
    ).is_success
    assert client.get("api/me", headers={"host": f"example.org:{port}"}).status_code == 403
    for origin in ("http://example.org", f"http://127.0.0.1:{port + 1}", "null"):
        assert client.get("api/me", headers={"origin": origin}).status_code == 403
        assert handshake_status(client, origin=origin) == 403


def test_an_allowed_origin_gets_cors_but_still_needs_the_token(serve, stranger):
    client = serve(allow_origins=["https://App.example/"])
    origin = {"origin": "https://app.example"}
    preflight = stranger(client).options("api/kernels", headers=origin)
    assert (preflight.status_code, preflight.headers["access-control-allow-origin"]) == (
        204,
        origin["origin"],
    )
    assert stranger(client).get("api/me", headers=origin).status_code == 403
    assert client.get("api/me", headers=origin).headers["access-control-allow-origin"] == origin["origin"]
    assert handshake_status(client, **origin) == 101


def test_allowing_every_origin_does_not_lend_them_the_cookie(serve, stranger):
    client = serve(allow_origins=["*"])
    browser, origin = stranger(client), {"origin": "https://example.org"}
    browser.get("api/me", params={"token": client.token})
    assert (
        client.get("api/me", headers=origin).status_code,
        browser.get("api/me", headers=origin).status_code,
    ) == (200, 403)


@pytest.mark.parametrize("base_url", ["/", "my/app"])
def test_the_apps_page_is_served_and_its_visit_logs_in(serve, stranger, tmp_path, base_url):
    page = tmp_path / "page"
    (page / "api").mkdir(parents=True)
    (page / "index.html").write_text("hello")
    (page / "api/me").write_text("shadow")
    (tmp_path / "private").write_text("private")
    (page / "link").symlink_to(tmp_path / "private")
    client = serve(static_dir=page, base_url=base_url)
    browser = stranger(client)
    assert browser.get("").text == "hello"
    assert [browser.get(path).status_code for path in ("api/me", "link", "%2e%2e/private", "a%00")] == [
        403,
        404,
        404,
        404,
    ]
    assert browser.get(client.url).text == "hello"
    assert "identity" in browser.get("api/me").json()
    client.kernel().run("1")
