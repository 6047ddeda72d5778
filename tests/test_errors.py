from sparkrel.errors import redact


def test_credentials_in_uris_are_hidden():
    assert redact("s3a://key:se/cret@bucket/a and https://h/p?sig=abc") == "s3a://***@bucket/a and https://h/p?***"
    assert (
        redact("abfss://container@account.dfs.core.windows.net/a") == "abfss://container@account.dfs.core.windows.net/a"
    )
