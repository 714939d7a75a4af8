-- Takes a store from format 1 to format 2. The defaults are for the rows of format 1.

-- Digests of an Idempotency-Key without its caller, and of the settings that said who that was.
ALTER TABLE jobs ADD COLUMN key_rules BLOB;
-- How often `retry` has queued it again, when its backoff ends, and when a job that has run is given up.
ALTER TABLE jobs ADD COLUMN retries INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN not_before INTEGER;
ALTER TABLE jobs ADD COLUMN gives_up INTEGER;
-- The downloads of its result that have begun and not ended.
ALTER TABLE jobs ADD COLUMN downloads BLOB;
-- As in history.
ALTER TABLE jobs ADD COLUMN joined_request_ids TEXT;
ALTER TABLE jobs ADD COLUMN is_delivered INTEGER NOT NULL DEFAULT 0;
UPDATE jobs SET is_delivered = 1 WHERE number IN (SELECT job FROM tickets WHERE delivered IS NOT NULL);

-- Digests of the request's body, and of the cookie of the browser that loaded it as a page.
ALTER TABLE tickets ADD COLUMN body BLOB;
ALTER TABLE tickets ADD COLUMN browser BLOB;
-- That browser has shown its cookie.
ALTER TABLE tickets ADD COLUMN is_bound INTEGER NOT NULL DEFAULT 0;
-- `target` has lost its query.
ALTER TABLE tickets ADD COLUMN is_query_erased INTEGER NOT NULL DEFAULT 0;
UPDATE tickets SET is_query_erased = 1 WHERE request IS NULL AND instr(target, '?') = 0;
-- The request had a Range, or may have had one.
ALTER TABLE tickets ADD COLUMN has_range INTEGER NOT NULL DEFAULT 1;
-- Digests of the requests that could resume its result, until that is delivered.
ALTER TABLE tickets ADD COLUMN downloader BLOB;
-- Until it is delivered or given up.
ALTER TABLE tickets ADD COLUMN webhook BLOB;
ALTER TABLE tickets ADD COLUMN request_id TEXT;
-- json, xml, soap11 or soap12.
ALTER TABLE tickets ADD COLUMN error_format TEXT NOT NULL DEFAULT 'json';
-- Only while traces are sent.
ALTER TABLE tickets ADD COLUMN trace_parent TEXT;

-- For requests only.
ALTER TABLE messages ADD COLUMN request_id TEXT;

-- pending, delivered, retrying or failed; and why the last attempt failed.
ALTER TABLE history ADD COLUMN webhook TEXT;
ALTER TABLE history ADD COLUMN webhook_error TEXT;
-- Of the request that was sent; and of the first that shared its job, with spaces between them.
ALTER TABLE history ADD COLUMN request_id TEXT;
ALTER TABLE history ADD COLUMN joined_request_ids TEXT;
ALTER TABLE history ADD COLUMN client_name TEXT;
ALTER TABLE history ADD COLUMN delivered INTEGER;
-- failure or undelivered_write, if it is listed only for that.
ALTER TABLE history ADD COLUMN incident TEXT;
CREATE INDEX history_by_incident ON history (incident, job) WHERE incident IS NOT NULL;

CREATE TABLE paused_routes (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

PRAGMA user_version = 2;
