import json

from django.http import Http404, HttpRequest, JsonResponse
from django.tasks.exceptions import TaskResultDoesNotExist
from django.urls import path
from django.utils import timezone
from django.views.decorators.http import require_POST

from dueline import Client, InvalidArgumentError
from shop.tasks import add_up_sales, issue_receipt

# Each of gunicorn's children connects on its first use of it.
client = Client()


@require_POST
def place_order(request: HttpRequest) -> JsonResponse:
    try:
        order = json.loads(request.body)
        run = issue_receipt.bind(order["id"], order["total"], at=timezone.now())
    except (InvalidArgumentError, KeyError, TypeError, ValueError) as error:
        return JsonResponse({"error": str(error)}, status=422)
    return JsonResponse({"run_id": client.enqueue(run).id}, status=202)


@require_POST
def start_report(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"id": add_up_sales.enqueue().id}, status=202)


def show_report(request: HttpRequest, id: str) -> JsonResponse:
    try:
        result = add_up_sales.get_result(id)
    except TaskResultDoesNotExist:
        raise Http404 from None
    sales = result.return_value if result.status == "SUCCESSFUL" else None
    return JsonResponse({"status": result.status, "sales": sales})


urlpatterns = [
    path("orders", place_order),
    path("reports", start_report),
    path("reports/<id>", show_report),
]
