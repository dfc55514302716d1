"""MLflow's UI, served from this process, so that none is left behind."""

import json
import logging
import os
import socket
import warnings
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError
from werkzeug.serving import BaseWSGIServer, make_server

from conan_ray.errors import UserError
from conan_ray.tracking.views import VIEW_TAG, view_route

_OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",  # the page's too
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}

# Only the browser sees the route, which follows the #.
_ON_LOAD = """<script>
const [route, query] = (location.hash || %s).split("?"), state = new URLSearchParams(query);
// An open view adds these to the address, and with any of them a reload would ignore the view.
if (state.has("viewStateShareKey"))
  for (const name of ["searchFilter", "orderByKey", "orderByAsc", "startTime", "lifecycleFilter",
                      "modelVersionFilter", "datasetsFilter"]) state.delete(name);
history.replaceState(history.state, "", query ? `${route}?${state}` : route);
// Or a first visit gives a third of the page to an assistant that is not served.
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
</script>
<style>[data-assistant-ui] { display: none !important }</style>"""


def ui_server(uri: str, listener: socket.socket) -> BaseWSGIServer:
    """A server for the store at `uri`. One per process, since MLflow's is a global."""
    os.environ.update(_OFFLINE)
    # The Flask app alone: the FastAPI one around it adds only the gateway, jobs and the assistant.
    from mlflow import server
    from mlflow.server import handlers, security

    warnings.filterwarnings("ignore", module="mlflow")
    # Merely viewing an artifact logs an error. The page reports those that matter.
    for logger in ("mlflow", "alembic", "werkzeug"):
        logging.getLogger(logger).setLevel(logging.CRITICAL)
    if not server.is_running_as_server:  # refuse other sites' pages, as `mlflow server` does
        security.init_security_middleware(server.app)
    try:
        handlers.initialize_backend_stores(uri, uri, None)
    except (MlflowException, SQLAlchemyError) as error:
        raise UserError(f"cannot open the MLflow store: {str(error).splitlines()[0]}") from error
    page = Path(str(server.app.static_folder), "index.html").read_text("utf-8")

    def front_page() -> str:
        return page.replace("</head>", _ON_LOAD % json.dumps(latest_route(uri) or "#/") + "</head>", 1)

    server.app.view_functions["serve"] = front_page
    host, port = listener.getsockname()
    return make_server(host, port, server.app, threaded=True, fd=listener.fileno())


def latest_route(uri: str, charts: bool = False) -> str | None:
    """The view of the search that began a trial last, unless it was deleted."""
    client = MlflowClient(uri)
    experiments = {experiment.experiment_id: experiment for experiment in client.search_experiments()}
    query = "tags.`conan.search_id` != '' and tags.trial != ''"
    for run in client.search_runs(list(experiments), query, max_results=1, order_by=["start_time DESC"]):
        parent = run.data.tags["mlflow.parentRunId"]
        if VIEW_TAG + parent in experiments[run.info.experiment_id].tags:
            return view_route(run.info.experiment_id, parent, charts)
    return None
