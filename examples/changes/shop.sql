CREATE TABLE orders (
    id bigint PRIMARY KEY,
    status text NOT NULL,
    total numeric(9, 2) NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- A pull finds its rows by this index.
CREATE INDEX ON orders (updated_at);

CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.updated_at = clock_timestamp();
    RETURN NEW;
END
$$;

CREATE TRIGGER stamp BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION stamp();

INSERT INTO orders SELECT n, 'new', n * 1.25, now() - n * interval '1 hour' FROM generate_series(1, 1000) AS n;
