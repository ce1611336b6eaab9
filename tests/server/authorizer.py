"""For the server under test: a request names, in a header, the one thing that its user may not do."""

from jupyter_server.auth import Authorizer


class DenyByHeader(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return handler.request.headers.get("X-Deny") != f"{action} {resource}"
