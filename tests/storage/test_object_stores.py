import pytest
from s3 import refusal
from support import table

import dataraft_core as dr


@pytest.mark.parametrize(("status", "code"), [(503, "SlowDown"), (403, "QuotaExceeded")])
def test_a_refused_upload_is_an_error_that_a_retry_finishes(s3, bucket, status, code):
    def refuse_rows(request):
        if request.method == "PUT" and request.path.endswith(".parquet"):
            return refusal(status, code)
        return None

    lake = dr.Lake(f"{bucket}/lake", storage_options=s3.options)
    product = dr.Product("p", outputs=lake)
    dr.run(product, table(kg=[1]))
    with s3.failing(refuse_rows):
        result = dr.run(product, table(kg=[2]), stop_on_failure=False)
    assert result.status == "error"
    assert lake.release("p").collect() == table(kg=[1])
    dr.retry_ports(product, result.run_id)
    assert lake.release("p").collect() == table(kg=[2])
