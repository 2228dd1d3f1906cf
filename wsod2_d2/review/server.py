"""The page's server. It listens on loopback, and answers its own page alone."""

import errno
import functools
import io
import os
import secrets
from typing import Any
from urllib.parse import urlsplit

import flask
import waitress.server
from PIL import Image
from werkzeug.exceptions import HTTPException

from wsod2_d2.data.cache import cache_root
from wsod2_d2.data.images import Photo, bounded
from wsod2_d2.errors import UserError
from wsod2_d2.review.box_file import Conflict
from wsod2_d2.review.session import BadEdit, Session

USUAL_PORT = 8765
_LOOPBACK = "127.0.0.1"
# Any port, since a tunnel's may differ. Another name is a site that has pointed its own at us.
_OWN_HOSTS = (_LOOPBACK, "localhost", "::1")
# Long sides. At "screen", a 24-megapixel JPEG still decodes at half its size, which is quick.
_SIDES = {"tile": 480, "screen": 1400, "zoomed": 4096}
_KEPT_PICTURES = 64
_MOST_BYTES = 1 << 20  # of one edit: thousands of boxes
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def user_secret() -> str:
    """Part of the address, to keep out the machine's other users. Open tabs outlive a restart."""
    path = cache_root() / "review-secret"
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
        if not (secret := file.read()):
            file.write(secret := secrets.token_hex(12))
    return secret


def make_app(session: Session, secret: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = _MOST_BYTES
    app.register_blueprint(_routes(session), url_prefix=f"/{secret}")

    @app.before_request
    def refuse_strangers() -> None:
        request = flask.request
        is_own_page = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
        is_own_origin = request.origin in (None, f"http://{request.host}")
        opens_page = request.endpoint == "review.page"  # as by a link in a notebook
        if urlsplit(f"//{request.host}").hostname not in _OWN_HOSTS or not (
            is_own_origin and (is_own_page or opens_page)
        ):
            flask.abort(403, "Only the review page itself may ask this.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> Any:
        hint = "Not found. Open the whole address that `wsod2 review` printed."
        return {"error": hint if error.code == 404 else error.description}, error.code

    app.register_error_handler(UserError, lambda error: ({"error": str(error)}, 400))
    app.register_error_handler(BadEdit, lambda error: ({"error": str(error)}, 422))
    app.register_error_handler(OSError, lambda error: ({"error": str(error)}, 507))
    return app


def _routes(session: Session) -> flask.Blueprint:
    routes = flask.Blueprint("review", __name__, static_folder="static")

    def known(digest: str) -> str:
        return digest if digest in session.run.photos else flask.abort(404)

    @routes.get("/")
    def page() -> flask.Response:
        return routes.send_static_file("index.html")

    routes.add_url_rule("/api/state", view_func=session.state)
    routes.add_url_rule("/api/queue", view_func=session.queue)

    @routes.get("/api/classes/<int:label>")
    def examples(label: int) -> Any:
        return session.examples(label) if label < len(session.run.classes) else flask.abort(404)

    @routes.get("/api/photos/<digest>")
    def photo(digest: str) -> Any:
        return session.photo(known(digest))

    @routes.put("/api/photos/<digest>")
    def save(digest: str) -> Any:
        try:
            session.save(digest, flask.request.get_json())
        except Conflict:
            return session.photo(digest), 409
        return session.photo(digest)

    @routes.get("/pictures/<digest>/<any(tile, screen, zoomed):size>")
    def picture(digest: str, size: str) -> flask.Response:
        content = _jpeg(session.run.photos[known(digest)].path, digest, _SIDES[size])
        headers = {"Cache-Control": "private, max-age=3600"}
        return flask.Response(content, mimetype="image/jpeg", headers=headers)

    @routes.route("/api/training", methods=["POST", "DELETE"])
    def training() -> Any:
        (session.retrain if flask.request.method == "POST" else session.cancel)()
        return session.state()

    return routes


@functools.lru_cache(maxsize=_KEPT_PICTURES)
def _jpeg(path: str, digest: str, side: int) -> bytes:
    """Upright and without EXIF, so that the browser shows what training sees."""
    photo, content = Photo(path), io.BytesIO()
    if photo.digest != digest:
        raise UserError(f"{path} has changed. Start `wsod2 review` again.")
    Image.fromarray(photo.pixels(bounded(photo.size, side))).save(content, "JPEG", quality=90)
    return content.getvalue()


def listen(app: flask.Flask, port: int | None) -> Any:
    """A server that is ready to `run`. With no `port`, the usual one, or else any that is free."""
    try:
        wanted = USUAL_PORT if port is None else port
        return waitress.server.create_server(app, host=_LOOPBACK, port=wanted, threads=6)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listen(app, 0)
        raise UserError(f"Cannot listen on port {wanted}: {error.strerror}.") from None
