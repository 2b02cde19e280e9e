SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA dueline;
CREATE FUNCTION dueline.enqueue(job_type text, data anycompatible DEFAULT '{}'::text, options jsonb DEFAULT '{}'::jsonb) RETURNS uuid
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
DECLARE
    now_us bigint := date_part('epoch', clock_timestamp()) * 1000000;
    is_binary boolean := pg_typeof(data) = 'bytea'::regtype;
    body bytea;
    run_id uuid;
    settings bytea;
    key text;
    value jsonb;
    field text;
    scalar text;
    fault text;
    bounds numeric[];
BEGIN
    IF pg_typeof(data) <> ALL ('{text, varchar, json, jsonb, bytea}'::regtype[]) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('data: must be text, json, jsonb or bytea, not %s', pg_typeof(data)),
            HINT = 'Convert it with to_jsonb().';
    ELSIF is_binary THEN
        body := coalesce(data::bytea, '');
    ELSE
        body := convert_to(coalesce(data::text, '{}'), 'UTF8');
    END IF;
    -- An expression is set up anew in each transaction that reaches it, so faults have branches.
    IF job_type IS NULL OR convert_to(btrim(job_type), 'UTF8') = '' THEN
        fault := 'job_type: is required';
    ELSIF length(job_type) > 200 THEN
        fault := format('job_type: has %s characters; the limit is 200', length(job_type));
    ELSIF job_type ~ '[\x01-\x1f\x7f]' THEN
        fault := 'job_type: contains a control character';
    ELSIF length(body) > 1048576 THEN
        fault := format('data: is %s bytes; the limit is 1 MiB', length(body));
    ELSIF jsonb_typeof(options) <> 'object' THEN
        fault := format('options: must be a JSON object; it is a JSON %s', jsonb_typeof(options));
    ELSIF options ->> 'id' <> '' THEN
        -- This block writes nothing, so it uses up none of the caller's subtransactions.
        BEGIN
            run_id := (options ->> 'id')::uuid;
        EXCEPTION WHEN invalid_text_representation THEN
            fault := 'id: is not a UUID';
        END;
    END IF;
    IF fault IS NULL AND options - 'id' <> '{}' THEN
        settings := convert_to((options - 'id')::text, 'UTF8');
        IF length(settings) > 1048576 THEN
            RAISE invalid_parameter_value USING MESSAGE = 'options: is over the limit of 1 MiB';
        END IF;
        FOR key, value IN SELECT * FROM jsonb_each(options - 'id') LOOP
            CONTINUE WHEN value = 'null';
            -- Protobuf's JSON has two spellings of a name, such as delay_ms and delayMs.
            field := lower(regexp_replace(key, '([a-z])([A-Z])', '\1_\2', 'g'));
            scalar := value #>> '{}';
            bounds := CASE field
                WHEN 'priority' THEN '{-2147483648, 2147483647}'
                WHEN 'weight' THEN '{0, 65535}'
                WHEN 'delay_ms' THEN '{0, 3155760000000}'
                WHEN 'start_within_ms' THEN '{0, 3155760000000}'
                WHEN 'timeout_ms' THEN '{0, 86400000}'
                WHEN 'tenant_id' THEN '{-9223372036854775808, 9223372036854775807}'
                WHEN 'concurrency_limit' THEN '{0, 2147483647}'
            END;
            IF key <> field AND key !~ '^[a-z]+([A-Z][a-z]+)+$' THEN
                fault := 'is not a field of NewRun';
            ELSIF bounds IS NOT NULL THEN
                -- Arithmetic in SQL often gives 1000.000.
                IF scalar !~ '^-?[0-9]{1,19}(\.0+)?$' THEN
                    fault := 'must be a whole number';
                ELSIF scalar::numeric NOT BETWEEN bounds[1] AND bounds[2] THEN
                    fault := format('is %s; it must be from %s to %s', scalar, bounds[1], bounds[2]);
                END IF;
            ELSIF field IN ('queue', 'region', 'unique_key', 'concurrency_key', 'traceparent') THEN
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'string' THEN 'must be a string'
                    WHEN length(scalar) > 200 THEN 'is over the limit of 200 characters'
                    WHEN scalar ~ '[\x01-\x1f\x7f]' THEN 'contains a control character'
                    WHEN field = 'queue' AND starts_with(scalar, 'app/') THEN
                        'is under app/, which takes runs only from manifest jobs and InvokeCapability'
                END;
            ELSIF field IN ('retry_policy', 'placement', 'parent_limits') THEN
                fault := CASE WHEN jsonb_typeof(value) <> 'object' THEN 'must be an object' END;
            ELSIF field = 'run_at' THEN
                fault := CASE
                    WHEN scalar !~ '^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)$' THEN
                        'must be a time with its zone, such as "2027-01-31T09:00:00Z"'
                    WHEN coalesce(options ->> 'delay_ms', options ->> 'delayMs') !~ '^0(\.0+)?$' THEN
                        'cannot be given together with delay_ms'
                END;
            ELSIF field = 'actor_json' THEN
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'string' THEN
                        'must be a string; JSON goes inside it, as text'
                END;
            ELSIF field = 'debounce' THEN
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'object' THEN 'must be an object'
                    WHEN coalesce(value ->> 'key', '') = '' THEN 'needs a key'
                    ELSE 'cannot be given together with ' || (
                        SELECT min(other.name) FROM jsonb_each_text(options) AS other(name, given)
                        WHERE other.name IN ('unique_key', 'uniqueKey') AND other.given <> ''
                            OR other.name IN ('after', 'run_at', 'runAt') AND other.given <> '[]'
                            OR other.name IN ('delay_ms', 'delayMs', 'start_within_ms', 'startWithinMs')
                                AND other.given !~ '^0(\.0+)?$'
                    )
                END;
            ELSIF field = 'after' THEN
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'array' THEN 'must be a list of ids'
                    WHEN jsonb_array_length(value) > 10000 THEN
                        format('has %s items; the limit is 10000', jsonb_array_length(value))
                    WHEN EXISTS (
                        SELECT FROM jsonb_array_elements_text(value) AS item(id)
                        WHERE item.id IS NULL
                            OR item.id !~* '^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$'
                    ) THEN 'has an item that is not a UUID'
                END;
            ELSIF field = 'on_dependency_failure' THEN
                fault := CASE
                    WHEN scalar !~ '^([012]|DEPENDENCY_FAILURE_(UNSPECIFIED|CANCEL|RUN))$' THEN
                        'must be DEPENDENCY_FAILURE_CANCEL or DEPENDENCY_FAILURE_RUN'
                END;
            ELSIF field = 'parent' THEN
                fault := 'a child can be enqueued only through a server';
            ELSIF field IN ('job_type', 'data', 'binary_data') THEN
                fault := 'is not an option, but an argument of its own';
            ELSE
                fault := 'is not a field of NewRun';
            END IF;
            IF fault IS NOT NULL THEN
                fault := format('%s: %s', left(key, 200), fault);
                EXIT;
            END IF;
        END LOOP;
    END IF;
    IF fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = fault;
    END IF;
    IF run_id IS NULL THEN
        -- A version 7 UUID: a random one, with the time in front and the version's bits set.
        run_id := encode(set_bit(set_bit(overlay(
            uuid_send(gen_random_uuid()) PLACING substr(int8send(now_us / 1000), 3) FROM 1 FOR 6
        ), 52, 1), 53, 1), 'hex');
    END IF;
    INSERT INTO dueline.inbox (id, added_at, job_type, is_binary, options_json, data)
    VALUES (run_id, now_us, job_type, is_binary, coalesce(settings, ''), body);
    RETURN run_id;
END
$_$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE dueline.apps (
    name text NOT NULL COLLATE pg_catalog."C",
    updated_at bigint NOT NULL,
    manifest bytea NOT NULL
);
CREATE TABLE dueline.backlog_samples (
    at bigint NOT NULL,
    runs bigint NOT NULL
);
CREATE TABLE dueline.capabilities (
    name text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE dueline.cascades (
    seq bigint NOT NULL,
    kind smallint NOT NULL,
    scope text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    after_seq bigint NOT NULL,
    until_seq bigint NOT NULL
);
CREATE SEQUENCE dueline.cascades_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE dueline.cascades_seq_seq OWNED BY dueline.cascades.seq;
CREATE TABLE dueline.debounce_keys (
    debounce_key text NOT NULL COLLATE pg_catalog."C",
    latest_run_id uuid
);
CREATE TABLE dueline.dependencies (
    seq bigint NOT NULL,
    run_seq bigint NOT NULL,
    step integer NOT NULL,
    dependency_seq bigint NOT NULL,
    dependency_id uuid NOT NULL,
    ended_as smallint NOT NULL,
    is_fixed smallint DEFAULT 0 NOT NULL
);
CREATE SEQUENCE dueline.dependencies_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE dueline.dependencies_seq_seq OWNED BY dueline.dependencies.seq;
CREATE TABLE dueline.dueline_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE dueline.finished_runs (
    seq bigint NOT NULL,
    id uuid NOT NULL,
    lane_id bigint NOT NULL,
    phase smallint NOT NULL,
    priority integer NOT NULL,
    run_at bigint NOT NULL,
    orig_run_at bigint NOT NULL,
    added_at bigint NOT NULL,
    timeout_ms bigint NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    redeliveries integer DEFAULT 0 NOT NULL,
    children integer DEFAULT 0 NOT NULL,
    from_tick smallint DEFAULT 0 NOT NULL,
    tenant_id bigint,
    job_name text COLLATE pg_catalog."C",
    scheduled_for bigint,
    parent_id uuid,
    slot_key text COLLATE pg_catalog."C",
    unique_key text COLLATE pg_catalog."C",
    worker_id text COLLATE pg_catalog."C",
    lease_token bigint,
    started_at bigint,
    finished_at bigint NOT NULL,
    info bytea,
    spec bytea NOT NULL,
    tries bytea,
    checkpoint bytea,
    data bytea NOT NULL,
    cancel_cause smallint,
    debounce_key text COLLATE pg_catalog."C",
    progress bytea,
    root_id uuid,
    awaited smallint DEFAULT 0 NOT NULL,
    dependency_count integer DEFAULT 0 NOT NULL,
    step_count integer DEFAULT 0 NOT NULL,
    step_bytes integer DEFAULT 0 NOT NULL,
    failed_step integer
);
CREATE TABLE dueline.inbox (
    seq bigint NOT NULL,
    id uuid NOT NULL,
    added_at bigint NOT NULL,
    job_type text NOT NULL,
    is_binary boolean NOT NULL,
    options_json bytea NOT NULL,
    data bytea NOT NULL
)
WITH (vacuum_truncate='false');
CREATE SEQUENCE dueline.inbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE dueline.inbox_seq_seq OWNED BY dueline.inbox.seq;
CREATE TABLE dueline.job_revisions (
    job_name text NOT NULL COLLATE pg_catalog."C",
    revision bigint NOT NULL,
    changed_at bigint NOT NULL,
    changed_by text NOT NULL,
    job_id uuid NOT NULL,
    orphaned_at bigint,
    definition bytea NOT NULL
);
CREATE TABLE dueline.jobs (
    job_name text NOT NULL COLLATE pg_catalog."C",
    job_id uuid NOT NULL,
    enabled boolean NOT NULL,
    revision bigint NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    next_run_at bigint,
    last_tick_at bigint,
    last_success_at bigint,
    claim_lease_id text,
    claim_lease_until bigint,
    run_once_claimed_at bigint,
    run_once_claimed_by text,
    run_once_completed_at bigint,
    schedule_error text,
    first_seq bigint NOT NULL,
    partition_hash smallint NOT NULL,
    schedule_kind smallint NOT NULL,
    script_name text NOT NULL COLLATE pg_catalog."C",
    pool text NOT NULL COLLATE pg_catalog."C",
    tenant_id bigint,
    app text COLLATE pg_catalog."C",
    definition bytea NOT NULL,
    owner text COLLATE pg_catalog."C",
    health smallint DEFAULT 1 NOT NULL,
    failures bigint DEFAULT 0 NOT NULL,
    resumed_at bigint,
    overdue_at bigint
)
WITH (fillfactor='45');
CREATE TABLE dueline.lanes (
    id bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    job_type text NOT NULL COLLATE pg_catalog."C",
    region text NOT NULL COLLATE pg_catalog."C",
    labels_json text NOT NULL,
    sig_hash text NOT NULL COLLATE pg_catalog."C",
    weight integer NOT NULL,
    tenanted boolean NOT NULL,
    suspect boolean NOT NULL,
    used_at bigint DEFAULT 0 NOT NULL
);
CREATE TABLE dueline.large_data (
    run_id uuid NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE dueline.live_runs (
    seq bigint NOT NULL,
    id uuid NOT NULL,
    lane_id bigint NOT NULL,
    phase smallint NOT NULL,
    priority integer NOT NULL,
    run_at bigint NOT NULL,
    orig_run_at bigint NOT NULL,
    added_at bigint NOT NULL,
    timeout_ms bigint NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    redeliveries integer DEFAULT 0 NOT NULL,
    children integer DEFAULT 0 NOT NULL,
    from_tick smallint DEFAULT 0 NOT NULL,
    tenant_id bigint,
    job_name text COLLATE pg_catalog."C",
    scheduled_for bigint,
    parent_id uuid,
    slot_key text COLLATE pg_catalog."C",
    unique_key text COLLATE pg_catalog."C",
    worker_id text COLLATE pg_catalog."C",
    lease_token bigint,
    started_at bigint,
    lease_ms bigint,
    expires_at bigint,
    cancel_requested smallint DEFAULT 0 NOT NULL,
    spec bytea NOT NULL,
    tries bytea,
    checkpoint bytea,
    data bytea NOT NULL,
    cancel_cause smallint,
    debounce_key text COLLATE pg_catalog."C",
    progress bytea,
    start_deadline_at bigint,
    extra_ms smallint,
    root_id uuid,
    awaited smallint DEFAULT 0 NOT NULL,
    dependency_count integer DEFAULT 0 NOT NULL,
    step_count integer DEFAULT 0 NOT NULL,
    step_bytes integer DEFAULT 0 NOT NULL,
    failed_step integer,
    waits_on integer,
    keeps_slot smallint DEFAULT 0 NOT NULL
)
WITH (fillfactor='45');
CREATE SEQUENCE dueline.live_runs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE dueline.live_runs_seq_seq OWNED BY dueline.live_runs.seq;
CREATE TABLE dueline.log_chunks (
    seq bigint NOT NULL,
    run_id uuid NOT NULL,
    lease_token bigint NOT NULL,
    start bigint NOT NULL,
    text bytea NOT NULL
);
CREATE SEQUENCE dueline.log_chunks_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE dueline.log_chunks_seq_seq OWNED BY dueline.log_chunks.seq;
CREATE TABLE dueline.queues (
    name text NOT NULL COLLATE pg_catalog."C",
    paused boolean NOT NULL,
    concurrency_limit integer NOT NULL,
    rate_runs integer NOT NULL,
    rate_per_ms bigint NOT NULL,
    fair_tenants boolean NOT NULL,
    recent_starts_json text NOT NULL
);
CREATE TABLE dueline.ready_feed (
    xid bigint NOT NULL,
    lane_id bigint NOT NULL,
    server_id text NOT NULL COLLATE pg_catalog."C",
    added_at bigint NOT NULL
);
CREATE TABLE dueline.run_aliases (
    id uuid NOT NULL,
    run_id uuid NOT NULL
);
CREATE TABLE dueline.servers (
    id text NOT NULL COLLATE pg_catalog."C",
    last_seen_at bigint NOT NULL,
    ticked_at bigint,
    schema_version text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE dueline.signals (
    run_seq bigint NOT NULL,
    "position" integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    signal_id text COLLATE pg_catalog."C",
    sent_at bigint NOT NULL,
    bytes_so_far integer NOT NULL,
    consumed smallint NOT NULL,
    data bytea
);
CREATE TABLE dueline.skips (
    seq bigint NOT NULL,
    job_name text NOT NULL COLLATE pg_catalog."C",
    first_at bigint NOT NULL,
    last_at bigint NOT NULL,
    ticks bigint,
    reason smallint NOT NULL,
    recorded_at bigint NOT NULL
);
CREATE SEQUENCE dueline.skips_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE dueline.skips_seq_seq OWNED BY dueline.skips.seq;
CREATE TABLE dueline.slots (
    slot_key text NOT NULL COLLATE pg_catalog."C",
    slot_limit integer NOT NULL
);
CREATE TABLE dueline.steps (
    run_seq bigint NOT NULL,
    "position" integer NOT NULL,
    kind smallint NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    state smallint NOT NULL,
    created_at bigint NOT NULL,
    finished_at bigint,
    deadline_at bigint,
    child_count integer NOT NULL,
    value bytea NOT NULL
);
CREATE TABLE dueline.tokens (
    name text NOT NULL COLLATE pg_catalog."C",
    secret_hash text NOT NULL,
    role text NOT NULL,
    queues_json text,
    tenant_id bigint,
    created_at bigint NOT NULL
);
CREATE TABLE dueline.workers (
    key text NOT NULL COLLATE pg_catalog."C",
    server_id text NOT NULL COLLATE pg_catalog."C",
    last_seen_at bigint NOT NULL,
    connected smallint NOT NULL,
    load bigint NOT NULL,
    draining smallint NOT NULL,
    declaration_json text NOT NULL,
    heard_at bigint,
    unresponsive smallint DEFAULT 0 NOT NULL
);
ALTER TABLE ONLY dueline.cascades ALTER COLUMN seq SET DEFAULT nextval('dueline.cascades_seq_seq'::regclass);
ALTER TABLE ONLY dueline.dependencies ALTER COLUMN seq SET DEFAULT nextval('dueline.dependencies_seq_seq'::regclass);
ALTER TABLE ONLY dueline.inbox ALTER COLUMN seq SET DEFAULT nextval('dueline.inbox_seq_seq'::regclass);
ALTER TABLE ONLY dueline.live_runs ALTER COLUMN seq SET DEFAULT nextval('dueline.live_runs_seq_seq'::regclass);
ALTER TABLE ONLY dueline.log_chunks ALTER COLUMN seq SET DEFAULT nextval('dueline.log_chunks_seq_seq'::regclass);
ALTER TABLE ONLY dueline.skips ALTER COLUMN seq SET DEFAULT nextval('dueline.skips_seq_seq'::regclass);
INSERT INTO dueline.apps VALUES ('meter', 1798761780000000, '\x0a056d65746572120c6d657465722e6578706f7274120c6d657465722e73616d706c651a230a0673616d706c65120b302030202a202a202a202a1a0c6d657465722e73616d706c65');
INSERT INTO dueline.backlog_samples VALUES (1798762980000000, 57);
INSERT INTO dueline.capabilities VALUES ('meter.export', 'meter');
INSERT INTO dueline.capabilities VALUES ('meter.sample', 'meter');
INSERT INTO dueline.cascades VALUES (1, 4, 'dependents of lane 404965311120521148', '134', 0, 4611686018427387904);
INSERT INTO dueline.debounce_keys VALUES ('searchdebouncedwork', '01a2d6e7-bdc7-7010-84ba-204db8e5dd34');
INSERT INTO dueline.dependencies VALUES (2, 59, 0, 58, '01a2d6e7-be4d-7c9c-9e6d-cfc889669a57', 0, 0);
INSERT INTO dueline.dependencies VALUES (1, 59, 0, 57, '01a2d6e7-be48-74e3-ba48-7151210ce259', 4, 0);
INSERT INTO dueline.dependencies VALUES (4, 51, 2, 86, '01a2d6e7-bf0a-792e-81f2-58f0dea85771', 0, 0);
INSERT INTO dueline.dependencies VALUES (3, 51, 2, 85, '01a2d6e7-bf0a-703d-87c0-26b2543e649c', 4, 0);
INSERT INTO dueline.dependencies VALUES (45, 135, 0, 134, '01a2d6e7-c043-794e-8c78-37b165e301e2', 0, 0);
INSERT INTO dueline.dependencies VALUES (46, 136, 0, 135, '01a2d6e7-c047-7d38-8538-49bd6226de33', 0, 0);
INSERT INTO dueline.dependencies VALUES (5, 95, 0, 94, '01a2d6e7-bfb7-788a-8750-67e54a2e4381', 6, 0);
INSERT INTO dueline.dependencies VALUES (6, 96, 0, 95, '01a2d6e7-bfba-7a29-8653-d89578317537', 6, 0);
INSERT INTO dueline.dependencies VALUES (7, 97, 0, 96, '01a2d6e7-bfbf-781c-8d0f-be24419010c9', 6, 0);
INSERT INTO dueline.dependencies VALUES (8, 98, 0, 97, '01a2d6e7-bfc3-7a52-8e91-7c2c71d28a27', 6, 0);
INSERT INTO dueline.dependencies VALUES (9, 99, 0, 98, '01a2d6e7-bfc6-7162-8889-ad3759bb724f', 6, 0);
INSERT INTO dueline.dependencies VALUES (10, 100, 0, 99, '01a2d6e7-bfcb-7cbe-8129-2493a0063464', 6, 0);
INSERT INTO dueline.dependencies VALUES (11, 101, 0, 100, '01a2d6e7-bfce-776a-862b-5acbefb108f5', 6, 0);
INSERT INTO dueline.dependencies VALUES (12, 102, 0, 101, '01a2d6e7-bfd2-705e-87a8-4298742db331', 6, 0);
INSERT INTO dueline.dependencies VALUES (13, 103, 0, 102, '01a2d6e7-bfd5-76e7-8958-a9d6837b2b59', 6, 0);
INSERT INTO dueline.dependencies VALUES (14, 104, 0, 103, '01a2d6e7-bfd8-7b52-8f40-4ad8a340dabc', 6, 0);
INSERT INTO dueline.dependencies VALUES (15, 105, 0, 104, '01a2d6e7-bfdc-7087-8bd2-1e9b731a3e6a', 6, 0);
INSERT INTO dueline.dependencies VALUES (16, 106, 0, 105, '01a2d6e7-bfdf-7734-8115-79d5836baa2d', 6, 0);
INSERT INTO dueline.dependencies VALUES (17, 107, 0, 106, '01a2d6e7-bfe3-7513-8ba6-d4c1020d5485', 6, 0);
INSERT INTO dueline.dependencies VALUES (18, 108, 0, 107, '01a2d6e7-bfe6-7b3b-8408-790aff1baa23', 6, 0);
INSERT INTO dueline.dependencies VALUES (19, 109, 0, 108, '01a2d6e7-bfe9-73ca-86d0-d153f94edd4e', 6, 0);
INSERT INTO dueline.dependencies VALUES (20, 110, 0, 109, '01a2d6e7-bfec-75cd-8b6d-94834213d164', 6, 0);
INSERT INTO dueline.dependencies VALUES (21, 111, 0, 110, '01a2d6e7-bff0-75de-8f53-f18e0b0d3c2e', 6, 0);
INSERT INTO dueline.dependencies VALUES (22, 112, 0, 111, '01a2d6e7-bff4-79ec-8a48-58e8bfad1d2c', 6, 0);
INSERT INTO dueline.dependencies VALUES (23, 113, 0, 112, '01a2d6e7-bff7-7dd6-8521-b15faa94187f', 6, 0);
INSERT INTO dueline.dependencies VALUES (24, 114, 0, 113, '01a2d6e7-bffa-7d20-87b1-99fda56adb93', 6, 0);
INSERT INTO dueline.dependencies VALUES (25, 115, 0, 114, '01a2d6e7-bffe-7f5c-8bbd-c3c8f30a80ef', 6, 0);
INSERT INTO dueline.dependencies VALUES (26, 116, 0, 115, '01a2d6e7-c001-750e-8310-334b3ca1fbca', 6, 0);
INSERT INTO dueline.dependencies VALUES (27, 117, 0, 116, '01a2d6e7-c004-7375-8632-1819b02f4f0c', 6, 0);
INSERT INTO dueline.dependencies VALUES (28, 118, 0, 117, '01a2d6e7-c008-7302-8ea8-07e1ff4f1420', 6, 0);
INSERT INTO dueline.dependencies VALUES (29, 119, 0, 118, '01a2d6e7-c00c-75f2-869b-5ebca83f661f', 6, 0);
INSERT INTO dueline.dependencies VALUES (30, 120, 0, 119, '01a2d6e7-c010-70ca-850d-9b9c255269df', 6, 0);
INSERT INTO dueline.dependencies VALUES (31, 121, 0, 120, '01a2d6e7-c014-70cd-808c-5315b02bc87d', 6, 0);
INSERT INTO dueline.dependencies VALUES (32, 122, 0, 121, '01a2d6e7-c017-7139-8c91-d80717745bc3', 6, 0);
INSERT INTO dueline.dependencies VALUES (33, 123, 0, 122, '01a2d6e7-c01b-77d8-873b-4389ee01b657', 6, 0);
INSERT INTO dueline.dependencies VALUES (34, 124, 0, 123, '01a2d6e7-c01e-71f0-87e4-cbce57073fe2', 6, 0);
INSERT INTO dueline.dependencies VALUES (35, 125, 0, 124, '01a2d6e7-c022-7b0c-8277-b7089a0315a7', 6, 0);
INSERT INTO dueline.dependencies VALUES (36, 126, 0, 125, '01a2d6e7-c025-7748-86c5-02bd3f04523d', 6, 0);
INSERT INTO dueline.dependencies VALUES (37, 127, 0, 126, '01a2d6e7-c028-7a9d-84d8-013e0a467725', 6, 0);
INSERT INTO dueline.dependencies VALUES (38, 128, 0, 127, '01a2d6e7-c02c-797f-8410-43aa5156d126', 6, 0);
INSERT INTO dueline.dependencies VALUES (39, 129, 0, 128, '01a2d6e7-c02f-7531-806c-d4b464579920', 6, 0);
INSERT INTO dueline.dependencies VALUES (40, 130, 0, 129, '01a2d6e7-c032-7023-812a-ccc0032040c9', 6, 0);
INSERT INTO dueline.dependencies VALUES (41, 131, 0, 130, '01a2d6e7-c035-7fc4-8c35-da67c974a61d', 6, 0);
INSERT INTO dueline.dependencies VALUES (42, 132, 0, 131, '01a2d6e7-c038-711f-85a6-66b8926e91ae', 6, 0);
INSERT INTO dueline.dependencies VALUES (43, 133, 0, 132, '01a2d6e7-c03c-729d-8846-dd01d8aca980', 6, 0);
INSERT INTO dueline.dependencies VALUES (44, 134, 0, 133, '01a2d6e7-c03f-7cda-8ae9-1d4a736239be', 6, 0);
INSERT INTO dueline.dueline_version VALUES ('0009');
INSERT INTO dueline.finished_runs VALUES (4, '01a2d6e7-bbf4-723d-86e6-5babdce1aeed', 3735779477689055000, 4, 0, 1798761600000000, 1798761600000000, 1798761600000000, 0, 0, 0, 0, 0, NULL, 'manual', NULL, NULL, 'manual', NULL, '', 3373679515879605582, 1798761600000000, 1798761600000000, '\x72616e', '\x7b227472616365706172656e74223a2230302d30616637363531393136636434336464383434386562323131633830333139632d623761643662373136393230333333312d3031222c226a6f625f7265766973696f6e223a317d', NULL, NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (5, '01a2d6e7-bc1b-7066-831c-9d284155c156', 1114495142496210484, 4, 0, 1798761600000000, 1798761600000000, 1798761600000000, 0, 0, 0, 0, 0, NULL, 'deleted', NULL, NULL, 'deleted', NULL, '', 3366421113705348070, 1798761600000000, 1798761600000000, '\x72616e', '\x7b227472616365706172656e74223a2230302d30616637363531393136636434336464383434386562323131633830333139632d623761643662373136393230333333312d3031222c226a6f625f7265766973696f6e223a317d', NULL, NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (6, '01a2ce8c-4930-8319-8299-72b2ebdd6468', 8706507488159926657, 4, 0, 1798761630000000, 1798761630000000, 1798761660000000, 0, 0, 0, 0, 1, NULL, 'once', 1798761630000000, NULL, 'once', NULL, '', 3041393923127887608, 1798761780000000, 1798761780000000, '\x', '\x7b226a6f625f7265766973696f6e223a317d', NULL, NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (9, '01a2d6e7-bc70-7486-8f1f-f88d617b515e', 9218508868823819205, 4, 0, 1798761780000000, 1798761780000000, 1798761780000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 'for-succeeded', 1934829875639801336, 1798761780000000, 1798761780000000, '\xefbbbf6e61c3af7665202771756f74656427205c20e697a5e69cace8aa9e0a', '\x7b226d61785f72657472696573223a332c227472616365706172656e74223a2230302d30616637363531393136636434336464383434386562323131633830333139632d623761643662373136393230333333312d3031227d', NULL, NULL, '\xefbbbf6e61c3af7665202771756f74656427205c20e697a5e69cace8aa9e0a', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (10, '01a2d6e7-bc77-7406-8f24-758fd698cceb', 454440636703508195, 4, 0, 1798761780000000, 1798761780000000, 1798761780000000, 0, 0, 0, 0, 0, -9223372036854775808, NULL, NULL, NULL, NULL, NULL, 'for-binary', 1603837139993118940, 1798761780000000, 1798761780000000, '\x', '\x7b226d61785f72657472696573223a332c2262696e617279223a747275657d', NULL, NULL, '\x000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f404142434445464748494a4b4c4d4e4f505152535455565758595a5b5c5d5e5f606162636465666768696a6b6c6d6e6f707172737475767778797a7b7c7d7e7f808182838485868788898a8b8c8d8e8f909192939495969798999a9b9c9d9e9fa0a1a2a3a4a5a6a7a8a9aaabacadaeafb0b1b2b3b4b5b6b7b8b9babbbcbdbebfc0c1c2c3c4c5c6c7c8c9cacbcccdcecfd0d1d2d3d4d5d6d7d8d9dadbdcdddedfe0e1e2e3e4e5e6e7e8e9eaebecedeeeff0f1f2f3f4f5f6f7f8f9fafbfcfdfeff', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (11, '01a2d6e7-bc7e-7f0e-8e74-4af1809afcd2', 7437963367984575793, 5, 0, 1798761803517715, 1798761780000000, 1798761780000000, 0, 1, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798761780000000, 1798761780000000, NULL, '\x7b7d', '\x5b5b323535393236343838363839313234353735342c20322c20313739383736313738303030303030302c20313739383736313738303030303030302c2022666f722d6661696c6564222c20226e6f206c75636b225d5d', NULL, '\x', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (12, '01a2d6e7-bc8b-732c-8d91-91ea0c1d9323', 6484105356825697044, 5, 0, 1798761802461459, 1798761780000000, 1798761780000000, 0, 1, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798761780000000, 1798761780000000, NULL, '\x7b226d61785f72657472696573223a337d', '\x5b5b313338383537303137303831323539393538392c20332c20313739383736313738303030303030302c20313739383736313738303030303030302c2022666f722d7065726d616e656e74222c20226e65766572225d5d', NULL, '\x', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (13, '01a2d6e7-bc92-7a2e-8165-7acd1952bb1f', 3839246364799309058, 5, 0, 1798762400729141, 1798761780000000, 1798761780000000, 1000, 1, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798761780000000, 1798762380000000, NULL, '\x7b7d', '\x5b5b323539373037303134313533333338383331312c20362c20313739383736313738303030303030302c20313739383736323338303030303030302c2022666f722d74696d65642d6f7574222c20227b5c226d6573736167655c223a205c2274696d6564206f75742061667465722031303030206d735c227d225d5d', NULL, '\x', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (17, '01a2d6e7-bcba-7ffe-8bb6-77f595c1d9b2', 4269081958021514719, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 1, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (29, '01a2d6e7-bcfc-7bd7-86ae-a3233be64371', 4172628721264303740, 4, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 1, 0, 7, NULL, NULL, '01a2d6e7-bcf7-7de0-819b-14de4bd6d4bf', NULL, NULL, '', 287836062318104270, 1798762980000000, 1798762980000000, '\x', '\x7b226d61785f72657472696573223a332c226163746f725f6a736f6e223a227b5c22757365725c223a20317d222c22726f6f745f72756e5f6964223a2230316132643665372d626366372d376465302d383139622d313464653462643664346266222c226465707468223a317d', NULL, NULL, '\x', NULL, NULL, NULL, '01a2d6e7-bcf7-7de0-819b-14de4bd6d4bf', 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (38, '01a2d6e7-bd45-73e0-85cc-b257d0e7fbe5', 5076934255896739708, 4, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 'for-rated-1', 1386916718779152860, 1798762980000000, 1798762980000000, '\x', '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (39, '01a2d6e7-bd50-7f8d-83ac-927233760eb0', 5076934255896739708, 4, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 'for-rated-2', 1930133600160568834, 1798762980000000, 1798762980000000, '\x', '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (48, '01a2d6e7-bdd6-745c-8336-2cc4e7f59c71', 2101148979693118128, 4, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, '', 4171488975277814651, 1798762980000000, 1798762980000000, '\x', '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (57, '01a2d6e7-be48-74e3-ba48-7151210ce259', 8014080305582093105, 4, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 'flows', 1566620799667987819, 1798762980000000, 1798762980000000, '\x2232392e373022', '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x7b227061727473223a337d', NULL, NULL, NULL, NULL, 1, 0, 1, 13, NULL);
INSERT INTO dueline.finished_runs VALUES (85, '01a2d6e7-bf0a-703d-87c0-26b2543e649c', 8014080305582093105, 4, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', NULL, NULL, 'flows', 2669491349742819002, 1798762980000000, 1798762980000000, '\x22392e393022', '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466372d373063362d613031662d366538303963656131353632222c226465707468223a317d', NULL, NULL, '\x7b227061727473223a317d', NULL, NULL, NULL, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', 1, 0, 1, 13, NULL);
INSERT INTO dueline.finished_runs VALUES (55, '01a2d6e7-be02-7fad-8f16-425a5daa9662', 8150619549805811517, 5, 0, 1798763002678811, 1798762980000000, 1798762980000000, 0, 1, 0, 7, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', '\x5b5b313536363632303739393636373938373831372c20332c20313739383736323938303030303030302c20313739383736323938303030303030302c2022666c6f7773222c20227b5c226d6573736167655c223a5c226120706572736f6e206d757374206c6f6f6b5c227d225d5d', NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, 0, 2, 25, NULL);
INSERT INTO dueline.finished_runs VALUES (94, '01a2d6e7-bfb7-788a-8750-67e54a2e4381', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 1, NULL, NULL, NULL, 1, 0, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (95, '01a2d6e7-bfba-7a29-8653-d89578317537', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (96, '01a2d6e7-bfbf-781c-8d0f-be24419010c9', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (97, '01a2d6e7-bfc3-7a52-8e91-7c2c71d28a27', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (98, '01a2d6e7-bfc6-7162-8889-ad3759bb724f', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (99, '01a2d6e7-bfcb-7cbe-8129-2493a0063464', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (100, '01a2d6e7-bfce-776a-862b-5acbefb108f5', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (101, '01a2d6e7-bfd2-705e-87a8-4298742db331', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (102, '01a2d6e7-bfd5-76e7-8958-a9d6837b2b59', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (103, '01a2d6e7-bfd8-7b52-8f40-4ad8a340dabc', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (104, '01a2d6e7-bfdc-7087-8bd2-1e9b731a3e6a', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (105, '01a2d6e7-bfdf-7734-8115-79d5836baa2d', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (106, '01a2d6e7-bfe3-7513-8ba6-d4c1020d5485', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (107, '01a2d6e7-bfe6-7b3b-8408-790aff1baa23', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (108, '01a2d6e7-bfe9-73ca-86d0-d153f94edd4e', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (109, '01a2d6e7-bfec-75cd-8b6d-94834213d164', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (110, '01a2d6e7-bff0-75de-8f53-f18e0b0d3c2e', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (111, '01a2d6e7-bff4-79ec-8a48-58e8bfad1d2c', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (112, '01a2d6e7-bff7-7dd6-8521-b15faa94187f', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (113, '01a2d6e7-bffa-7d20-87b1-99fda56adb93', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (114, '01a2d6e7-bffe-7f5c-8bbd-c3c8f30a80ef', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (115, '01a2d6e7-c001-750e-8310-334b3ca1fbca', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (116, '01a2d6e7-c004-7375-8632-1819b02f4f0c', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (117, '01a2d6e7-c008-7302-8ea8-07e1ff4f1420', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (118, '01a2d6e7-c00c-75f2-869b-5ebca83f661f', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (119, '01a2d6e7-c010-70ca-850d-9b9c255269df', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (120, '01a2d6e7-c014-70cd-808c-5315b02bc87d', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (121, '01a2d6e7-c017-7139-8c91-d80717745bc3', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (122, '01a2d6e7-c01b-77d8-873b-4389ee01b657', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (123, '01a2d6e7-c01e-71f0-87e4-cbce57073fe2', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (124, '01a2d6e7-c022-7b0c-8277-b7089a0315a7', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (125, '01a2d6e7-c025-7748-86c5-02bd3f04523d', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (126, '01a2d6e7-c028-7a9d-84d8-013e0a467725', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (127, '01a2d6e7-c02c-797f-8410-43aa5156d126', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (128, '01a2d6e7-c02f-7531-806c-d4b464579920', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (129, '01a2d6e7-c032-7023-812a-ccc0032040c9', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (130, '01a2d6e7-c035-7fc4-8c35-da67c974a61d', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (131, '01a2d6e7-c038-711f-85a6-66b8926e91ae', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (132, '01a2d6e7-c03c-729d-8846-dd01d8aca980', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (133, '01a2d6e7-c03f-7cda-8ae9-1d4a736239be', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.finished_runs VALUES (134, '01a2d6e7-c043-794e-8c78-37b165e301e2', 404965311120521148, 6, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 3, NULL, NULL, NULL, 1, 1, 0, 0, NULL);
INSERT INTO dueline.inbox VALUES (1, '01a2d6e7-c097-74ca-a838-d79dc1a29ca0', 1798901842071507, 'work', false, '\x7b227175657565223a202266726f6d2d73716c227d', '\x7b7d');
INSERT INTO dueline.job_revisions VALUES ('nightly', 1, 1798761600000000, 'token:ops', '01a2d6e7-bbb3-7c26-85cf-266163c47e9c', NULL, '\x12076e696768746c791a067265706f7274220661626331323330013a09302033202a202a202a420d4575726f70652f4265726c696e4a0608809cb8d80652060880b1ef860762077265706f7274736a026575720d0a0b0a046469736b12037373647a107b2275736572223a20227a6fc3ab227d82010f7b2265646974696f6e223a2020307d880102900103980190bf05a2011b080510dc0b190000000000000840219a9999999999c93f28003003aa010510d8041803b2010408041002b801fdffffffffffffffff01c00102c80107');
INSERT INTO dueline.job_revisions VALUES ('nightly', 2, 1798761600000000, 'token:ops', '01a2d6e7-bbb3-7c26-85cf-266163c47e9c', NULL, '\x12076e696768746c791a067265706f7274220661626331323330013a09302033202a202a202a420d4575726f70652f4265726c696e4a0608809cb8d80652060880b1ef860762077265706f7274736a026575720d0a0b0a046469736b12037373647a107b2275736572223a20227a6fc3ab227d82010f7b2265646974696f6e223a2020317d880102900103980190bf05a2011b080510dc0b190000000000000840219a9999999999c93f28003003aa010510d8041803b2010408041002b801fdffffffffffffffff01c00102c80107');
INSERT INTO dueline.job_revisions VALUES ('nightly', 3, 1798761600000000, 'token:ops', '01a2d6e7-bbb3-7c26-85cf-266163c47e9c', NULL, '\x12076e696768746c791a067265706f7274220661626331323330013a09302033202a202a202a420d4575726f70652f4265726c696e4a0608809cb8d80652060880b1ef860762077265706f7274736a026575720d0a0b0a046469736b12037373647a107b2275736572223a20227a6fc3ab227d82010f7b2265646974696f6e223a2020327d880102900103980190bf05a2011b080510dc0b190000000000000840219a9999999999c93f28003003aa010510d8041803b2010408041002b801fdffffffffffffffff01c00102c80107');
INSERT INTO dueline.job_revisions VALUES ('jittered', 1, 1798761600000000, 'token:ops', '01a2d6e7-bbe1-76b7-8122-ee05f5d099e5', NULL, '\x12086a697474657265641a04776f726b30013a06406461696c79420355544362086a697474657265647a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101d001e0d403');
INSERT INTO dueline.job_revisions VALUES ('overlapping', 1, 1798761600000000, 'token:ops', '01a2d6e7-bbe5-735c-8ce3-91b5803e533a', NULL, '\x120b6f7665726c617070696e671a04776f726b30013a092a202a202a202a202a4203555443620b6f7665726c617070696e677a046e756c6c8201027b7d880101900102a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101');
INSERT INTO dueline.job_revisions VALUES ('paused', 1, 1798761600000000, 'token:ops', '01a2d6e7-bbe8-721e-8589-9ab1ae9de0ad', NULL, '\x12067061757365641a04776f726b30013a092a202a202a202a202a420355544362067061757365647a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101');
INSERT INTO dueline.job_revisions VALUES ('once', 1, 1798761600000000, 'token:ops', '01a2d6e7-bbea-7c41-82dd-9b6d090c4856', NULL, '\x12046f6e63651a04776f726b300242035554435a06089ed9dbd90662046f6e63657a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101');
INSERT INTO dueline.job_revisions VALUES ('later', 1, 1798761600000000, 'token:ops', '01a2d6e7-bbed-7848-8c24-8d8146d4e651', NULL, '\x12056c617465721a04776f726b300242035554435a0608a091dcd90662056c617465727a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101');
INSERT INTO dueline.job_revisions VALUES ('manual', 1, 1798761600000000, 'token:ops', '01a2d6e7-bbef-7d88-89bb-b03df61c6ca6', NULL, '\x12066d616e75616c1a04776f726b3003420355544362066d616e75616c7a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101');
INSERT INTO dueline.job_revisions VALUES ('deleted', 1, 1798761600000000, 'token:ops', '01a2d6e7-bbf2-7a42-872d-afc2c956ae8c', 1798761600000000, '\x120764656c657465641a04776f726b30034203555443620764656c657465647a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101');
INSERT INTO dueline.job_revisions VALUES ('misfired', 1, 1798761780000000, 'token:ops', '01a2d6e7-bc60-7a66-8b7a-477273b243a6', NULL, '\x12086d697366697265641a04776f726b30013a092a202a202a202a202a420355544362086d697366697265647a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101');
INSERT INTO dueline.job_revisions VALUES ('meter/sample', 1, 1798761780000000, 'token:ops', '01a2d6e7-bc68-728f-845b-b1d4bfee964b', NULL, '\x120c6d657465722f73616d706c651a0c6d657465722e73616d706c6530013a0b302030202a202a202a202a420355544362096170702f6d657465727a046e756c6c8201137b2263616c6c6572223a20226d65746572227d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101a203056d65746572aa030673616d706c65');
INSERT INTO dueline.job_revisions VALUES ('owned', 1, 1798762980000000, 'token:ops', '01a2d6e7-bdea-7a37-8597-49868558dddb', NULL, '\x12056f776e65641a04776f726b30013a0740796561726c794203555443620764656661756c747a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101');
INSERT INTO dueline.jobs VALUES ('nightly', '01a2d6e7-bbb3-7c26-85cf-266163c47e9c', true, 3, 1798761600000000, 1798761600000000, 1798768800000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, 1, 'report', 'reports', 7, NULL, '\x12076e696768746c791a067265706f7274220661626331323330013a09302033202a202a202a420d4575726f70652f4265726c696e4a0608809cb8d80652060880b1ef860762077265706f7274736a026575720d0a0b0a046469736b12037373647a107b2275736572223a20227a6fc3ab227d82010f7b2265646974696f6e223a2020327d880102900103980190bf05a2011b080510dc0b190000000000000840219a9999999999c93f28003003aa010510d8041803b2010408041002b801fdffffffffffffffff01c00102c80107', NULL, 1, 0, NULL, NULL);
INSERT INTO dueline.jobs VALUES ('jittered', '01a2d6e7-bbe1-76b7-8122-ee05f5d099e5', true, 1, 1798761600000000, 1798761600000000, 1798848000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 4, 52, 1, 'work', 'jittered', NULL, NULL, '\x12086a697474657265641a04776f726b30013a06406461696c79420355544362086a697474657265647a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101d001e0d403', NULL, 1, 0, NULL, NULL);
INSERT INTO dueline.jobs VALUES ('later', '01a2d6e7-bbed-7848-8c24-8d8146d4e651', true, 1, 1798761600000000, 1798761600000000, 1798768800000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 4, 6, 2, 'work', 'later', NULL, NULL, '\x12056c617465721a04776f726b300242035554435a0608a091dcd90662056c617465727a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101', NULL, 1, 0, NULL, NULL);
INSERT INTO dueline.jobs VALUES ('manual', '01a2d6e7-bbef-7d88-89bb-b03df61c6ca6', true, 1, 1798761600000000, 1798761600000000, NULL, NULL, 1798761600000000, NULL, NULL, NULL, NULL, NULL, NULL, 4, 14, 3, 'work', 'manual', NULL, NULL, '\x12066d616e75616c1a04776f726b3003420355544362066d616e75616c7a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101', NULL, 1, 0, NULL, NULL);
INSERT INTO dueline.jobs VALUES ('paused', '01a2d6e7-bbe8-721e-8589-9ab1ae9de0ad', false, 1, 1798761600000000, 1798761780000000, 1798761840000000, 1798761780000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 4, 26, 1, 'work', 'paused', NULL, NULL, '\x12067061757365641a04776f726b30013a092a202a202a202a202a420355544362067061757365647a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101', NULL, 1, 0, NULL, NULL);
INSERT INTO dueline.jobs VALUES ('once', '01a2d6e7-bbea-7c41-82dd-9b6d090c4856', true, 1, 1798761600000000, 1798761600000000, NULL, 1798761630000000, 1798761780000000, NULL, NULL, 1798761660000000, 'server:1f01c60cc300', 1798761660000000, NULL, 4, 31, 2, 'work', 'once', NULL, NULL, '\x12046f6e63651a04776f726b300242035554435a06089ed9dbd90662046f6e63657a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101', NULL, 1, 0, NULL, NULL);
INSERT INTO dueline.jobs VALUES ('meter/sample', '01a2d6e7-bc68-728f-845b-b1d4bfee964b', true, 1, 1798761780000000, 1798761780000000, 1798765200000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 8, 23, 1, 'meter.sample', 'app/meter', NULL, 'meter', '\x120c6d657465722f73616d706c651a0c6d657465722e73616d706c6530013a0b302030202a202a202a202a420355544362096170702f6d657465727a046e756c6c8201137b2263616c6c6572223a20226d65746572227d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101a203056d65746572aa030673616d706c65', NULL, 1, 0, NULL, NULL);
INSERT INTO dueline.jobs VALUES ('misfired', '01a2d6e7-bc60-7a66-8b7a-477273b243a6', true, 1, 1798761780000000, 1798761780000000, 1798763040000000, 1798762980000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 8, 36, 1, 'work', 'misfired', NULL, NULL, '\x12086d697366697265641a04776f726b30013a092a202a202a202a202a420355544362086d697366697265647a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101', NULL, 1, 0, NULL, NULL);
INSERT INTO dueline.jobs VALUES ('overlapping', '01a2d6e7-bbe5-735c-8ce3-91b5803e533a', true, 1, 1798761600000000, 1798761600000000, 1798763040000000, 1798762980000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 4, 14, 1, 'work', 'overlapping', NULL, NULL, '\x120b6f7665726c617070696e671a04776f726b30013a092a202a202a202a202a4203555443620b6f7665726c617070696e677a046e756c6c8201027b7d880101900102a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101', NULL, 1, 0, NULL, NULL);
INSERT INTO dueline.jobs VALUES ('owned', '01a2d6e7-bdea-7a37-8597-49868558dddb', true, 1, 1798762980000000, 1798762980000000, 1830297600000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 49, 28, 1, 'work', 'default', NULL, NULL, '\x12056f776e65641a04776f726b30013a0740796561726c794203555443620764656661756c747a046e756c6c8201027b7d880101900101a2011c080010a09c01190000000000000040219a9999999999c93f28003003aa01021801b2010508e807100ac00101', 'shop', 1, 0, NULL, NULL);
INSERT INTO dueline.lanes VALUES (224814194808510410, 'reports', 'report', 'eu', '[["disk", "ssd"]]', 'abc123', 2, true, false, 1798761600000000);
INSERT INTO dueline.lanes VALUES (3735779477689055000, 'manual', 'work', '', '[]', '', 1, false, false, 1798761600000000);
INSERT INTO dueline.lanes VALUES (1114495142496210484, 'deleted', 'work', '', '[]', '', 1, false, false, 1798761600000000);
INSERT INTO dueline.lanes VALUES (7725170584782334648, 'overlapping', 'work', '', '[]', '', 1, false, false, 1798761660000000);
INSERT INTO dueline.lanes VALUES (8706507488159926657, 'once', 'work', '', '[]', '', 1, false, false, 1798761660000000);
INSERT INTO dueline.lanes VALUES (5494823746925107286, 'app/meter', 'meter.export', '', '[]', '', 1, false, false, 1798761780000000);
INSERT INTO dueline.lanes VALUES (9218508868823819205, 'succeeded', 'work', '', '[]', '', 1, false, false, 1798761780000000);
INSERT INTO dueline.lanes VALUES (454440636703508195, 'binary', 'work', '', '[]', '', 1, true, false, 1798761780000000);
INSERT INTO dueline.lanes VALUES (7437963367984575793, 'failed', 'work', '', '[]', '', 1, false, false, 1798761780000000);
INSERT INTO dueline.lanes VALUES (6484105356825697044, 'permanent', 'work', '', '[]', '', 1, false, false, 1798761780000000);
INSERT INTO dueline.lanes VALUES (3839246364799309058, 'timed-out', 'work', '', '[]', '', 1, false, false, 1798761780000000);
INSERT INTO dueline.lanes VALUES (8134571277247402216, 'lost-twice', 'work', '', '[]', '', 1, false, false, 1798761780000000);
INSERT INTO dueline.lanes VALUES (2861034577025469449, 'misfired', 'work', '', '[]', '', 1, false, false, 1798762380000000);
INSERT INTO dueline.lanes VALUES (2381645099318071386, 'lost-twice', 'work', '', '[]', '', 1, false, true, 1798762980000000);
INSERT INTO dueline.lanes VALUES (4269081958021514719, 'cancelled', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (7040571679957588652, 'backing-off', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (867458979445821471, 'snoozed', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (1022425644261286229, 'delayed', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (1416382765615004838, 'ordered', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (3434183309180674652, 'unique', 'work', '', '[]', '', 1, true, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (3950274946112189973, 'placed', 'work', 'eu', '[["gpu", "a100"]]', '', 3, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (377015906718133340, 'running', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (1319607216596749876, 'stopping', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (5829797889400554589, 'parent', 'work', '', '[]', '', 1, true, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (4172628721264303740, 'children', 'work', '', '[]', '', 1, true, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (9054417545089035791, 'keyed', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (425006077118585301, 'limited', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (5076934255896739708, 'rated', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (3589177290654082625, 'mail', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (2664051111419386961, 'fair', 'work', '', '[]', '', 1, true, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (537142427401396850, 'large', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (6447271918657324390, 'debounced', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (2101148979693118128, 'logged', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (8010867615939620885, 'workflows', 'timer', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (6688303029295970633, 'workflows', 'signal', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (5667461845047092610, 'workflows', 'children', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (3722236275185290703, 'workflows', 'retrying', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (5303615802463151814, 'workflows', 'retrying its first step', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (6826425905072885166, 'workflows', 'snoozed', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (8150619549805811517, 'workflows', 'failed', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (5680869417597700261, 'workflows', 'running', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (8014080305582093105, 'workflows', 'share', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (8683277131685940934, 'workflows', 'after', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (8158810183397215535, 'notes', 'note', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.lanes VALUES (404965311120521148, 'chain', 'work', '', '[]', '', 1, false, false, 1798762980000000);
INSERT INTO dueline.large_data VALUES ('01a2d6e7-bdbc-7f36-8a7c-14538657ac4c', '\x6c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c61726765206c6172676520');
INSERT INTO dueline.live_runs VALUES (3, '01a2c9d3-5500-8c41-8453-c47d369810f0', 224814194808510410, 1, -3, 1798682400000000, 1798682400000000, 1798761600000000, 90000, 0, 0, 0, 0, 7, 'nightly', 1798682400000000, NULL, 'nightly', NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a352c22626173655f64656c61795f6d73223a313530302c226261636b6f66665f6d756c7469706c696572223a332e302c226163746f725f6a736f6e223a227b5c22757365725c223a205c227a6fc3ab5c227d222c226a6f625f7265766973696f6e223a332c226d61785f6368696c6472656e223a342c226d61785f6465707468223a327d', NULL, NULL, '\x7b2265646974696f6e223a2020327d', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (1, '01a2bf86-9d00-811f-8b39-eb3ddf24a258', 224814194808510410, 2, -3, 1798509600000000, 1798509600000000, 1798761600000000, 90000, 0, 0, 0, 0, 7, 'nightly', 1798509600000000, NULL, 'nightly', NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a352c22626173655f64656c61795f6d73223a313530302c226261636b6f66665f6d756c7469706c696572223a332e302c226163746f725f6a736f6e223a227b5c22757365725c223a205c227a6fc3ab5c227d222c226a6f625f7265766973696f6e223a332c226d61785f6368696c6472656e223a342c226d61785f6465707468223a327d', NULL, NULL, '\x7b2265646974696f6e223a2020327d', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (2, '01a2c4ac-f900-85a1-8a19-b17dd540029a', 224814194808510410, 2, -3, 1798596000000000, 1798596000000000, 1798761600000000, 90000, 0, 0, 0, 0, 7, 'nightly', 1798596000000000, NULL, 'nightly', NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a352c22626173655f64656c61795f6d73223a313530302c226261636b6f66665f6d756c7469706c696572223a332e302c226163746f725f6a736f6e223a227b5c22757365725c223a205c227a6fc3ab5c227d222c226a6f625f7265766973696f6e223a332c226d61785f6368696c6472656e223a342c226d61785f6465707468223a327d', NULL, NULL, '\x7b2265646974696f6e223a2020327d', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (7, '01a2ce8c-be60-8c43-8f09-0df1a124d61f', 7725170584782334648, 2, 0, 1798761660000000, 1798761660000000, 1798761660000000, 0, 0, 0, 0, 1, NULL, 'overlapping', 1798761660000000, NULL, 'overlapping', NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226a6f625f7265766973696f6e223a317d', NULL, NULL, '\x7b7d', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (8, '01a2d6e7-bc6d-7240-87cd-22bde778af94', 5494823746925107286, 2, 0, 1798761780000000, 1798761780000000, 1798761780000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b7d', NULL, NULL, '\x7b22756e6974223a2022476942222c202263616c6c6572223a2022746f6b656e3a6f7073227d', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (16, '01a2ce97-bae0-8a11-8627-325e52b608b6', 2861034577025469449, 1, 0, 1798762380000000, 1798762380000000, 1798762380000000, 0, 0, 0, 0, 1, NULL, 'misfired', 1798762380000000, NULL, 'misfired', NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226a6f625f7265766973696f6e223a317d', NULL, NULL, '\x7b7d', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (15, '01a2ce96-d080-8865-8d59-6fc99c391b59', 2861034577025469449, 2, 0, 1798762320000000, 1798762320000000, 1798762380000000, 0, 0, 0, 0, 1, NULL, 'misfired', 1798762320000000, NULL, 'misfired', NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226a6f625f7265766973696f6e223a317d', NULL, NULL, '\x7b7d', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (14, '01a2d6e7-bc97-7f72-895a-ae670e0f83c7', 2381645099318071386, 2, 0, 1798761780000000, 1798761780000000, 1798761780000000, 0, 0, 2, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762380000000, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', '\x5b5b313736303638363834373830323835343130382c20372c20313739383736313738303030303030302c20313739383736323338303030303030302c2022666f722d6c6f73742d7477696365222c20227b5c226d6573736167655c223a205c22746865206c656173652072616e206f75742077697468206e6f20686561727462656174206f7220726573756c742066726f6d2074686520776f726b65725c227d225d2c205b313130323238303830343833353435323237362c20372c20313739383736323338303030303030302c20313739383736323938303030303030302c2022222c20227b5c226d6573736167655c223a205c22746865206c656173652072616e206f75742077697468206e6f20686561727462656174206f7220726573756c742066726f6d2074686520776f726b65725c227d225d5d', NULL, '\x', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (18, '01a2d6e7-bcc1-7d25-8d5c-fe029905f2b8', 7040571679957588652, 0, 0, 1798763580000000, 1798762980000000, 1798762980000000, 0, 1, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22626173655f64656c61795f6d73223a3630303030302c226261636b6f66665f72616e646f6d697a6174696f6e223a302e307d', '\x5b5b333532373036393734303534303637373932322c20322c20313739383736323938303030303030302c20313739383736323938303030303030302c2022666f722d6261636b696e672d6f6666222c20226669727374225d5d', NULL, '\x', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (27, '01a2d6e7-bcef-7406-8ac5-54b2d408e814', 1319607216596749876, 3, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 'for-stopping', 583415696339988047, 1798762980000000, 30000, 1798763010000000, 1, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', 1, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (19, '01a2d6e7-bccd-7e7a-83c7-53af4e7eb7a3', 867458979445821471, 0, 0, 1798763580000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', '\x5b5b323631313837343238303931383431303539392c20342c20313739383736323938303030303030302c20313739383736323938303030303030302c2022666f722d736e6f6f7a6564222c2022225d5d', '\x0068616c66', '\x', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (20, '01a2d6e7-bcdb-7866-8bb3-31d0eb49b387', 1022425644261286229, 0, 0, 1798763580000000, 1798763580000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (21, '01a2d6e7-bcdd-7b85-8309-ca131a11cae5', 1416382765615004838, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (22, '01a2d6e7-bcdf-74bc-81d0-63c8dd021374', 1416382765615004838, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (23, '01a2d6e7-bce1-7836-8c20-94f17b628fc2', 1416382765615004838, 2, 5, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (24, '01a2d6e7-bce3-7509-8365-b38e4c0b4a5d', 3434183309180674652, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, 7, NULL, NULL, NULL, NULL, 'clé7work', NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (25, '01a2d6e7-bce6-76b4-82f4-0f1d97735cb9', 3950274946112189973, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (26, '01a2d6e7-bce9-704e-82c4-be317c55c80c', 377015906718133340, 3, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 'for-running', 4232712612565272902, 1798762980000000, 30000, 1798763010000000, 0, '\x7b226d61785f72657472696573223a337d', NULL, '\xff737465702032', '\x', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (28, '01a2d6e7-bcf7-7de0-819b-14de4bd6d4bf', 5829797889400554589, 3, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 2, 0, 7, NULL, NULL, NULL, NULL, NULL, 'for-parent', 2761046356065112300, 1798762980000000, 30000, 1798763010000000, 0, '\x7b226d61785f72657472696573223a332c226163746f725f6a736f6e223a227b5c22757365725c223a20317d227d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (30, '01a2d6e7-bd01-7b9a-834a-150877813d88', 4172628721264303740, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, 7, NULL, NULL, '01a2d6e7-bcf7-7de0-819b-14de4bd6d4bf', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c226163746f725f6a736f6e223a227b5c22757365725c223a20317d222c22726f6f745f72756e5f6964223a2230316132643665372d626366372d376465302d383139622d313464653462643664346266222c226465707468223a317d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bcf7-7de0-819b-14de4bd6d4bf', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (31, '01a2d6e7-bd06-7916-8e77-069bf42837c2', 4172628721264303740, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, 7, NULL, NULL, '01a2d6e7-bcfc-7bd7-86ae-a3233be64371', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c226163746f725f6a736f6e223a227b5c22757365725c223a20317d222c22726f6f745f72756e5f6964223a2230316132643665372d626366372d376465302d383139622d313464653462643664346266222c226465707468223a327d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bcf7-7de0-819b-14de4bd6d4bf', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (37, '01a2d6e7-bd39-7a75-8575-83776cb897f6', 425006077118585301, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (32, '01a2d6e7-bd0b-736d-8d57-3b3ece718eba', 9054417545089035791, 3, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 'example.com', NULL, 'for-key-holder', 2085935969923228439, 1798762980000000, 30000, 1798763010000000, 0, '\x7b226d61785f72657472696573223a332c22636f6e63757272656e63795f6c696d6974223a327d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (33, '01a2d6e7-bd12-795d-812d-870b78a05b57', 9054417545089035791, 3, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 'example.com', NULL, 'for-other-key-holder', 217049525341115041, 1798762980000000, 30000, 1798763010000000, 0, '\x7b226d61785f72657472696573223a332c22636f6e63757272656e63795f6c696d6974223a327d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (34, '01a2d6e7-bd18-7843-825c-be85700d681e', 9054417545089035791, 1, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 'example.com', NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22636f6e63757272656e63795f6c696d6974223a327d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (35, '01a2d6e7-bd1c-7648-8930-739a3b5c91e8', 9054417545089035791, 1, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 'example.com', NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22636f6e63757272656e63795f6c696d6974223a327d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (36, '01a2d6e7-bd31-7297-857f-236a1b44bdf1', 425006077118585301, 3, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, 'for-limit-holder', 3233663273221365137, 1798762980000000, 30000, 1798763010000000, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (40, '01a2d6e7-bd58-7094-877f-38e3df4f28c3', 5076934255896739708, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (41, '01a2d6e7-bd63-7a54-8ef2-22ec6ccae8dc', 3589177290654082625, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (42, '01a2d6e7-bd6e-7941-8b80-b1e9d2d70d59', 2664051111419386961, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (43, '01a2d6e7-bd71-73f3-8471-c8876ee95735', 2664051111419386961, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (44, '01a2d6e7-bd73-779b-8f77-ff88a8d4d17a', 2664051111419386961, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (45, '01a2d6e7-bd75-7db1-8261-90a0b44758f3', 2664051111419386961, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, 2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (46, '01a2d6e7-bdbc-7f36-8a7c-14538657ac4c', 537142427401396850, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (47, '01a2d6e7-bdc7-7010-84ba-204db8e5dd34', 6447271918657324390, 0, 0, 1798763580000000, 1798763580000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x7365636f6e64', NULL, 'searchdebouncedwork', NULL, NULL, NULL, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (59, '01a2d6e7-be50-7825-bec2-9c9e12a56886', 8683277131685940934, -1, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x7b7d', NULL, NULL, NULL, NULL, NULL, NULL, 0, 2, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (60, '01a2d6e7-bded-8b80-8586-73f41a1751c9', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626465642d373338372d393463352d336434333063656134626662222c226465707468223a317d', NULL, NULL, '\x6669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (58, '01a2d6e7-be4d-7c9c-9e6d-cfc889669a57', 8014080305582093105, 0, 0, 1798766580000000, 1798766580000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x7b227061727473223a347d', NULL, NULL, NULL, NULL, NULL, NULL, 1, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (51, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', 5667461845047092610, -1, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 5, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', '\x5b5b313536363632303739393636373938373831332c20382c20313739383736323938303030303030302c20313739383736323938303030303030302c2022666c6f7773222c2022225d5d', NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 2, 10, NULL, 2, 0);
INSERT INTO dueline.live_runs VALUES (53, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', 5303615802463151814, 0, 0, 1798763589286278, 1798762980000000, 1798762980000000, 0, 1, 0, 5, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22626173655f64656c61795f6d73223a3630303030307d', '\x5b5b313536363632303739393636373938373831352c20322c20313739383736323938303030303030302c20313739383736323938303030303030302c2022666c6f7773222c20227b5c226d6573736167655c223a5c22436f6e6e656374696f6e4572726f723a207468652062616e6b20697320646f776e5c222c5c22747970655c223a5c22436f6e6e656374696f6e4572726f725c222c5c22636c6173735c223a5c226275696c74696e732e436f6e6e656374696f6e4572726f725c222c5c2274726163656261636b5c223a5c2254726163656261636b20286d6f737420726563656e742063616c6c206c617374293a5c5c6e202046696c65205c5c5c226c6f63616c5f6578656375746f722e70795c5c5c222c206c696e65203130302c20696e205f72756e5f706c61696e5c5c6e202046696c65205c5c5c22696e766f6b65722e70795c5c5c222c206c696e652035372c20696e2063616c6c5f706c61696e5c5c6e202046696c65205c5c5c2261646170746572732e70795c5c5c222c206c696e652038332c20696e2063616c6c5c5c6e202046696c65205c5c5c22736c656570696e675f776f726b666c6f77732e70795c5c5c222c206c696e65203135352c20696e207265747279696e675f66697273745f737465705c5c6e202046696c65205c5c5c22636f6e746578742e70795c5c5c222c206c696e65203139352c20696e20737465705c5c6e202046696c65205c5c5c227374796c65732e70795c5c5c222c206c696e652033312c20696e2066696e6973685c5c6e202046696c65205c5c5c22636f6e746578742e70795c5c5c222c206c696e65203131332c20696e205f737465705c5c6e202046696c65205c5c5c22636f6e746578742e70795c5c5c222c206c696e65203133342c20696e205f72756e5c5c6e202046696c65205c5c5c22736c656570696e675f776f726b666c6f77732e70795c5c5c222c206c696e652036322c20696e206163745f616e645f6661696c5f696e5f6f75746167655c5c6e436f6e6e656374696f6e4572726f723a207468652062616e6b20697320646f776e5c5c6e5c227d225d5d', NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (61, '01a2d6e7-bdf7-83e5-8e12-477edc0f929d', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466372d373063362d613031662d366538303963656131353632222c226465707468223a317d', NULL, NULL, '\x6f70656e3a206669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (56, '01a2d6e7-be05-7618-bdec-d2287de392d7', 5680869417597700261, 3, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 4, 0, NULL, NULL, NULL, NULL, NULL, NULL, 'flows', 1566620799667987818, 1798762980000000, 30000, 1798763010000000, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (50, '01a2d6e7-bdf3-714c-a901-eb0405fdaf0a', 6688303029295970633, 0, 0, 1801354980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 2, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', '\x5b5b313536363632303739393636373938373831322c20382c20313739383736323938303030303030302c20313739383736323938303030303030302c2022666c6f7773222c2022225d5d', NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 4, 47, NULL, 4, 0);
INSERT INTO dueline.live_runs VALUES (49, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', 8010867615939620885, 0, 0, 1798766580000000, 1798762980000000, 1798762980000000, 0, 0, 0, 6, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', '\x5b5b313536363632303739393636373938373831312c20382c20313739383736323938303030303030302c20313739383736323938303030303030302c2022666c6f7773222c2022225d5d', NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 9, 142, NULL, 9, 0);
INSERT INTO dueline.live_runs VALUES (52, '01a2d6e7-bdf9-7d33-9f0a-1e9cbe63675d', 3722236275185290703, 0, 0, 1798763587026665, 1798762980000000, 1798762980000000, 0, 1, 0, 4, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22626173655f64656c61795f6d73223a3630303030307d', '\x5b5b313536363632303739393636373938373831342c20322c20313739383736323938303030303030302c20313739383736323938303030303030302c2022666c6f7773222c20227b5c226d6573736167655c223a5c22436f6e6e656374696f6e4572726f723a207468652062616e6b20697320646f776e5c222c5c22747970655c223a5c22436f6e6e656374696f6e4572726f725c222c5c22636c6173735c223a5c226275696c74696e732e436f6e6e656374696f6e4572726f725c222c5c2274726163656261636b5c223a5c2254726163656261636b20286d6f737420726563656e742063616c6c206c617374293a5c5c6e202046696c65205c5c5c226c6f63616c5f6578656375746f722e70795c5c5c222c206c696e65203130302c20696e205f72756e5f706c61696e5c5c6e202046696c65205c5c5c22696e766f6b65722e70795c5c5c222c206c696e652035372c20696e2063616c6c5f706c61696e5c5c6e202046696c65205c5c5c2261646170746572732e70795c5c5c222c206c696e652038332c20696e2063616c6c5c5c6e202046696c65205c5c5c22736c656570696e675f776f726b666c6f77732e70795c5c5c222c206c696e65203134382c20696e207265747279696e675c5c6e202046696c65205c5c5c22736c656570696e675f776f726b666c6f77732e70795c5c5c222c206c696e65203134382c20696e203c6c697374636f6d703e5c5c6e202046696c65205c5c5c22636f6e746578742e70795c5c5c222c206c696e65203139352c20696e20737465705c5c6e202046696c65205c5c5c227374796c65732e70795c5c5c222c206c696e652033312c20696e2066696e6973685c5c6e202046696c65205c5c5c22636f6e746578742e70795c5c5c222c206c696e65203131332c20696e205f737465705c5c6e202046696c65205c5c5c22636f6e746578742e70795c5c5c222c206c696e65203133342c20696e205f72756e5c5c6e202046696c65205c5c5c22736c656570696e675f776f726b666c6f77732e70795c5c5c222c206c696e652036322c20696e206163745f616e645f6661696c5f696e5f6f75746167655c5c6e436f6e6e656374696f6e4572726f723a207468652062616e6b20697320646f776e5c5c6e5c227d225d5d', NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 2, 31, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (54, '01a2d6e7-bdff-7744-9384-523e98063f99', 6826425905072885166, 0, 0, 1798766580000000, 1798762980000000, 1798762980000000, 0, 0, 0, 1, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798762980000000, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', '\x5b5b313536363632303739393636373938373831362c20342c20313739383736323938303030303030302c20313739383736323938303030303030302c2022666c6f7773222c20227b5c226d6573736167655c223a5c22736e6f6f7a65645c227d225d5d', NULL, '\x7b7d', NULL, NULL, NULL, NULL, 0, NULL, 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (62, '01a2d6e7-bdf9-8f5b-8115-a15834618604', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf9-7d33-9f0a-1e9cbe63675d', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466392d376433332d396630612d316539636265363336373564222c226465707468223a317d', NULL, NULL, '\x6669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdf9-7d33-9f0a-1e9cbe63675d', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (63, '01a2d6e7-bdfc-800d-8ec6-4bf13b1900a9', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466632d376164322d626666352d623863333535623263616239222c226465707468223a317d', NULL, NULL, '\x6669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (64, '01a2d6e7-bdff-8241-8d74-acc609f4d0fb', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdff-7744-9384-523e98063f99', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466662d373734342d393338342d353233653938303633663939222c226465707468223a317d', NULL, NULL, '\x6669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdff-7744-9384-523e98063f99', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (65, '01a2d6e7-be02-8669-8eb5-03595ef76038', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530322d376661642d386631362d343235613564616139363632222c226465707468223a317d', NULL, NULL, '\x6669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (66, '01a2d6e7-be05-8152-8340-41d9108a2c64', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be05-7618-bdec-d2287de392d7', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530352d373631382d626465632d643232383764653339326437222c226465707468223a317d', NULL, NULL, '\x6669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be05-7618-bdec-d2287de392d7', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (67, '01a2d6e7-bded-8fa6-8b5d-a86b33aeab24', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626465642d373338372d393463352d336434333063656134626662222c226465707468223a317d', NULL, NULL, '\x6b65796564', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (68, '01a2d6e7-be05-81f8-8da1-69ca5d2e1cc4', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be05-7618-bdec-d2287de392d7', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530352d373631382d626465632d643232383764653339326437222c226465707468223a317d', NULL, NULL, '\x73656e643a206669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be05-7618-bdec-d2287de392d7', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (69, '01a2d6e7-bdf3-82d7-894f-54bb9e7c7c86', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf3-714c-a901-eb0405fdaf0a', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466332d373134632d613930312d656230343035666461663061222c226465707468223a317d', NULL, NULL, '\x726566756e646564', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdf3-714c-a901-eb0405fdaf0a', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (70, '01a2d6e7-bdfc-821c-80b5-13951140b21d', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466632d376164322d626666352d623863333535623263616239222c226465707468223a317d', NULL, NULL, '\x7365636f6e64', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (71, '01a2d6e7-be02-8c55-8ebc-c9abc8c1af4b', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530322d376661642d386631362d343235613564616139363632222c226465707468223a317d', NULL, NULL, '\x70617920616e6e3a206669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (72, '01a2d6e7-bdf7-847e-83d5-f878826c5c87', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466372d373063362d613031662d366538303963656131353632222c226465707468223a317d', NULL, NULL, '\x6f70656e3a206b65796564', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (73, '01a2d6e7-be05-8aad-894a-cd814a22ae8b', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be05-7618-bdec-d2287de392d7', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530352d373631382d626465632d643232383764653339326437222c226465707468223a317d', NULL, NULL, '\x73656e643a206b65796564', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be05-7618-bdec-d2287de392d7', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (74, '01a2d6e7-be05-89c3-84c9-bb9f49113779', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be05-7618-bdec-d2287de392d7', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530352d373631382d626465632d643232383764653339326437222c226465707468223a317d', NULL, NULL, '\x73656e643a207365636f6e64', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be05-7618-bdec-d2287de392d7', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (75, '01a2d6e7-bdf3-8dc4-8453-be944639a928', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf3-714c-a901-eb0405fdaf0a', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466332d373134632d613930312d656230343035666461663061222c226465707468223a317d', NULL, NULL, '\x61736b656420616761696e', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdf3-714c-a901-eb0405fdaf0a', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (76, '01a2d6e7-bdf7-8013-8c4c-427369ef64cd', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466372d373063362d613031662d366538303963656131353632222c226465707468223a317d', NULL, NULL, '\x6f70656e3a207365636f6e64', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (77, '01a2d6e7-bdf9-8a7f-8446-e7c74f1632c1', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf9-7d33-9f0a-1e9cbe63675d', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466392d376433332d396630612d316539636265363336373564222c226465707468223a317d', NULL, NULL, '\x6368617267652063793a206669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdf9-7d33-9f0a-1e9cbe63675d', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (78, '01a2d6e7-bdfc-8461-81c4-b43228f4eb52', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466632d376164322d626666352d623863333535623263616239222c226465707468223a317d', NULL, NULL, '\x6368617267653a206669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (79, '01a2d6e7-be02-868e-8724-cf7bb84d72f2', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530322d376661642d386631362d343235613564616139363632222c226465707468223a317d', NULL, NULL, '\x70617920616e6e3a206b65796564', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (80, '01a2d6e7-bded-8b79-8d3a-d341bbc3c711', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626465642d373338372d393463352d336434333063656134626662222c226465707468223a317d', NULL, NULL, '\x616e6e6f756e63653a206669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (81, '01a2d6e7-bdf9-81f4-8000-2ef9e33153c7', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf9-7d33-9f0a-1e9cbe63675d', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466392d376433332d396630612d316539636265363336373564222c226465707468223a317d', NULL, NULL, '\x6368617267652063793a206b65796564', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdf9-7d33-9f0a-1e9cbe63675d', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (82, '01a2d6e7-bdfc-850d-89d8-eaee046031f4', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466632d376164322d626666352d623863333535623263616239222c226465707468223a317d', NULL, NULL, '\x6368617267653a206b65796564', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (83, '01a2d6e7-be02-86bc-8abb-a480b6206720', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530322d376661642d386631362d343235613564616139363632222c226465707468223a317d', NULL, NULL, '\x70617920616e6e3a207365636f6e64', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (84, '01a2d6e7-bded-891f-8421-0e3420be3ef5', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626465642d373338372d393463352d336434333063656134626662222c226465707468223a317d', NULL, NULL, '\x616e6e6f756e63653a206b65796564', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (86, '01a2d6e7-bf0a-792e-81f2-58f0dea85771', 8014080305582093105, 0, 0, 1798766580000000, 1798766580000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466372d373063362d613031662d366538303963656131353632222c226465707468223a317d', NULL, NULL, '\x7b227061727473223a327d', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdf7-70c6-a01f-6e809cea1562', 1, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (87, '01a2d6e7-bdf9-8c93-8b33-67e00aadf9ad', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdf9-7d33-9f0a-1e9cbe63675d', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466392d376433332d396630612d316539636265363336373564222c226465707468223a317d', NULL, NULL, '\x6368617267652063793a207365636f6e64', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdf9-7d33-9f0a-1e9cbe63675d', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (88, '01a2d6e7-bded-8978-82aa-0dc1e354c59d', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626465642d373338372d393463352d336434333063656134626662222c226465707468223a317d', NULL, NULL, '\x616e6e6f756e63653a207365636f6e64', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (89, '01a2d6e7-bdfc-836d-89e6-628a52a7831d', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626466632d376164322d626666352d623863333535623263616239222c226465707468223a317d', NULL, NULL, '\x6368617267653a207365636f6e64', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bdfc-7ad2-bff5-b8c355b2cab9', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (90, '01a2d6e7-be02-8a04-835e-9b18a6949d73', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530322d376661642d386631362d343235613564616139363632222c226465707468223a317d', NULL, NULL, '\x70617920626f3a206669727374', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (91, '01a2d6e7-bded-8944-85f8-9fe49e6df174', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626465642d373338372d393463352d336434333063656134626662222c226465707468223a317d', NULL, NULL, '\x7365636f6e64', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-bded-7387-94c5-3d430cea4bfb', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (92, '01a2d6e7-be02-88dc-8493-bc81a1629345', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530322d376661642d386631362d343235613564616139363632222c226465707468223a317d', NULL, NULL, '\x70617920626f3a206b65796564', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (93, '01a2d6e7-be02-8601-8712-42af956132b4', 8158810183397215535, 2, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a332c22726f6f745f72756e5f6964223a2230316132643665372d626530322d376661642d386631362d343235613564616139363632222c226465707468223a317d', NULL, NULL, '\x70617920626f3a207365636f6e64', NULL, NULL, NULL, NULL, NULL, '01a2d6e7-be02-7fad-8f16-425a5daa9662', 0, 0, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (136, '01a2d6e7-c04a-7800-8e3e-e3e7f0dd5a0d', 404965311120521148, -1, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 0, 1, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.live_runs VALUES (135, '01a2d6e7-c047-7d38-8538-49bd6226de33', 404965311120521148, -1, 0, 1798762980000000, 1798762980000000, 1798762980000000, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, '\x7b226d61785f72657472696573223a337d', NULL, NULL, '\x', NULL, NULL, NULL, NULL, NULL, NULL, 1, 1, 0, 0, NULL, NULL, 0);
INSERT INTO dueline.log_chunks VALUES (1, '01a2d6e7-bdd6-745c-8336-2cc4e7f59c71', 4171488975277814651, 0, '\x6e61c3af76650a');
INSERT INTO dueline.queues VALUES ('limited', false, 1, 0, 0, false, '[]');
INSERT INTO dueline.queues VALUES ('rated', false, 0, 2, 600000, false, '[[1798762980000000, 2]]');
INSERT INTO dueline.queues VALUES ('mail', true, 0, 0, 0, false, '[]');
INSERT INTO dueline.queues VALUES ('fair', false, 0, 0, 0, true, '[]');
INSERT INTO dueline.ready_feed VALUES (787, 2381645099318071386, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (789, 4269081958021514719, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (791, 7040571679957588652, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (794, 867458979445821471, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (799, 1416382765615004838, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (800, 1416382765615004838, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (801, 1416382765615004838, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (802, 3434183309180674652, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (803, 3950274946112189973, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (804, 377015906718133340, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (807, 1319607216596749876, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (810, 5829797889400554589, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (812, 4172628721264303740, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (813, 4172628721264303740, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (815, 4172628721264303740, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (817, 9054417545089035791, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (819, 9054417545089035791, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (824, 425006077118585301, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (826, 425006077118585301, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (828, 5076934255896739708, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (831, 5076934255896739708, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (834, 5076934255896739708, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (836, 3589177290654082625, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (838, 2664051111419386961, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (839, 2664051111419386961, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (840, 2664051111419386961, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (841, 2664051111419386961, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (852, 537142427401396850, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (856, 2101148979693118128, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (862, 8010867615939620885, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (864, 6688303029295970633, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (865, 5667461845047092610, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (866, 3722236275185290703, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (867, 5303615802463151814, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (868, 6826425905072885166, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (870, 8150619549805811517, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (871, 5680869417597700261, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (874, 8014080305582093105, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (882, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (885, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (888, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (892, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (895, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (896, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (897, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (900, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (903, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (906, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (909, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (911, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (914, 8158810183397215535, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.ready_feed VALUES (925, 404965311120521148, '1f01c60cc300', 1798762980000000);
INSERT INTO dueline.run_aliases VALUES ('7238a7c3-e809-4ea7-ae28-f1dd234df754', '01a2d6e7-bdc7-7010-84ba-204db8e5dd34');
INSERT INTO dueline.servers VALUES ('91edc02bffd8', 1798762980000000, 1798762980000000, '0009');
INSERT INTO dueline.servers VALUES ('1f01c60cc300', 1798762980000000, 1798762980000000, '0009');
INSERT INTO dueline.signals VALUES (50, 2, 'sent early', '01a2d6e7-be67-7106-ac88-d57d8cb5fd3a', 1798762980000000, 15, 0, '\x226b65707422');
INSERT INTO dueline.signals VALUES (50, 1, 'decision', '01a2d6e7-be62-74c5-968e-587bfe7737e7', 1798762980000000, 9, 1, NULL);
INSERT INTO dueline.skips VALUES (1, 'overlapping', 1798761720000000, 1798761780000000, 2, 2, 1798761780000000);
INSERT INTO dueline.skips VALUES (2, 'paused', 1798761660000000, 1798761780000000, 3, 3, 1798761780000000);
INSERT INTO dueline.skips VALUES (3, 'misfired', 1798761840000000, 1798762260000000, 8, 1, 1798762380000000);
INSERT INTO dueline.skips VALUES (4, 'overlapping', 1798761840000000, 1798762260000000, 8, 1, 1798762380000000);
INSERT INTO dueline.skips VALUES (5, 'overlapping', 1798762320000000, 1798762380000000, 2, 2, 1798762380000000);
INSERT INTO dueline.skips VALUES (6, 'misfired', 1798762440000000, 1798762860000000, 8, 1, 1798762980000000);
INSERT INTO dueline.skips VALUES (7, 'misfired', 1798762920000000, 1798762980000000, 2, 2, 1798762980000000);
INSERT INTO dueline.skips VALUES (8, 'overlapping', 1798762440000000, 1798762860000000, 8, 1, 1798762980000000);
INSERT INTO dueline.skips VALUES (9, 'overlapping', 1798762920000000, 1798762980000000, 2, 2, 1798762980000000);
INSERT INTO dueline.slots VALUES ('nightly', 2);
INSERT INTO dueline.slots VALUES ('jittered', 1);
INSERT INTO dueline.slots VALUES ('overlapping', 1);
INSERT INTO dueline.slots VALUES ('paused', 1);
INSERT INTO dueline.slots VALUES ('once', 1);
INSERT INTO dueline.slots VALUES ('later', 1);
INSERT INTO dueline.slots VALUES ('manual', 1);
INSERT INTO dueline.slots VALUES ('misfired', 1);
INSERT INTO dueline.slots VALUES ('meter/sample', 1);
INSERT INTO dueline.slots VALUES ('example.com', 2);
INSERT INTO dueline.slots VALUES ('owned', 1);
INSERT INTO dueline.steps VALUES (57, 1, 1, 'count', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x2264696420636f756e74203322');
INSERT INTO dueline.steps VALUES (50, 1, 3, 'decision', 1, 2, 1798762980000000, 1798762980000000, 1801354980000000, 0, '\x226e6f742079657422');
INSERT INTO dueline.steps VALUES (49, 1, 1, 'pay', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x226469642070617920616e6e22');
INSERT INTO dueline.steps VALUES (50, 2, 1, 'ship', 1, 3, 1798762980000000, 1798762980000000, NULL, 0, '\x7b226d657373616765223a226f7574206f662073746f636b227d');
INSERT INTO dueline.steps VALUES (52, 1, 1, 'charge', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x226469642063686172676520616e6e22');
INSERT INTO dueline.steps VALUES (49, 2, 1, 'pay', 2, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x226469642070617920626f22');
INSERT INTO dueline.steps VALUES (52, 2, 1, 'charge', 2, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x226469642063686172676520626f22');
INSERT INTO dueline.steps VALUES (49, 3, 1, 'pay', 3, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x226469642070617920637922');
INSERT INTO dueline.steps VALUES (50, 3, 1, 'refund', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x2264696420726566756e6422');
INSERT INTO dueline.steps VALUES (50, 4, 3, 'decision', 2, 1, 1798762980000000, NULL, 1801354980000000, 0, '\x6e756c6c');
INSERT INTO dueline.steps VALUES (51, 1, 1, 'open', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x22646964206f70656e22');
INSERT INTO dueline.steps VALUES (51, 2, 4, 'shares', 1, 1, 1798762980000000, NULL, NULL, 2, '\x6e756c6c');
INSERT INTO dueline.steps VALUES (85, 1, 1, 'count', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x2264696420636f756e74203122');
INSERT INTO dueline.steps VALUES (55, 1, 1, 'pay', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x226469642070617920616e6e22');
INSERT INTO dueline.steps VALUES (49, 4, 1, 'announce', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x2264696420616e6e6f756e636522');
INSERT INTO dueline.steps VALUES (49, 5, 1, 'price', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x22392e393022');
INSERT INTO dueline.steps VALUES (49, 6, 1, 'deadline', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x22323032372d30322d30315430393a33303a30305a22');
INSERT INTO dueline.steps VALUES (55, 2, 1, 'pay', 2, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x226469642070617920626f22');
INSERT INTO dueline.steps VALUES (49, 7, 1, 'invoice', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x7b226e756d626572223a372c22746f74616c223a2232392e3730222c22647565223a22323032372d30322d30315430393a33303a30305a227d');
INSERT INTO dueline.steps VALUES (49, 8, 1, 'plain price', 1, 2, 1798762980000000, 1798762980000000, NULL, 0, '\x22312e353022');
INSERT INTO dueline.steps VALUES (49, 9, 2, 'settle', 1, 1, 1798762980000000, NULL, 1798766580000000, 0, '\x6e756c6c');
INSERT INTO dueline.tokens VALUES ('ops', 'e332aeac40cd632addb478b0b97d3e113a1009af580d3505446c0026b388bfc3', 'admin', NULL, NULL, 1798901840672015);
INSERT INTO dueline.tokens VALUES ('reader', 'd22798c8b8c701e81d678a250482b84fe53bf822af1da37588d60ab2948cf364', 'viewer', NULL, NULL, 1798901840684939);
INSERT INTO dueline.tokens VALUES ('shop', 'bc39d55052a14331381f167bc4451be90c68262c2ee2128041a66a4f713e48c2', 'producer', NULL, 7, 1798901840697915);
INSERT INTO dueline.tokens VALUES ('mailer', '9490b6f69014bb6b8b4a42ea5b76df8c1d96145b5ef54d2223cc4d67af6f096b', 'worker', '["fair", "mail"]', NULL, 1798901840710943);
INSERT INTO dueline.workers VALUES ('3000e0f46ab63275-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "", "lease_ms": 30000, "queues": ["deleted"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('6b5846dfd42458a4-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "", "lease_ms": 30000, "queues": ["manual"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('c1a865ec280b7928-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "", "lease_ms": 30000, "queues": ["children"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('ec038d9727bd14f4-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "", "lease_ms": 30000, "queues": ["once"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('ff73e59e02e5ceb5-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "", "lease_ms": 30000, "queues": ["lost-twice"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-backing-offca732896b0577e37-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-backing-off", "lease_ms": 30000, "queues": ["backing-off"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-binary317f652785dc0966-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-binary", "lease_ms": 30000, "queues": ["binary"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-failed19b1e919f266c552-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-failed", "lease_ms": 30000, "queues": ["failed"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-key-holderfb1067d6ede00343-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-key-holder", "lease_ms": 30000, "queues": ["keyed"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-limit-holder341fc99f30ef9d0d-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-limit-holder", "lease_ms": 30000, "queues": ["limited"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-lost-twicec15ce8a97600ae24-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-lost-twice", "lease_ms": 30000, "queues": ["lost-twice"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-other-key-holderaf17f70375b11d90-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-other-key-holder", "lease_ms": 30000, "queues": ["keyed"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-parenta4c96a67a09d3836-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-parent", "lease_ms": 30000, "queues": ["parent"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-permanent1813897d80e2809e-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-permanent", "lease_ms": 30000, "queues": ["permanent"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-rated-1b547e52afbfe70b7-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-rated-1", "lease_ms": 30000, "queues": ["rated"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-rated-24b274e8c1a78a701-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-rated-2", "lease_ms": 30000, "queues": ["rated"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-running28eb6929a4d1c54e-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-running", "lease_ms": 30000, "queues": ["running"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-snoozed531a1f3da4f9f8fa-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-snoozed", "lease_ms": 30000, "queues": ["snoozed"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-stoppingf7ed445c5684ad7b-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-stopping", "lease_ms": 30000, "queues": ["stopping"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-succeededfacda8eee23399c4-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-succeeded", "lease_ms": 30000, "queues": ["succeeded"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('for-timed-out7219a2fbc315f42b-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "for-timed-out", "lease_ms": 30000, "queues": ["timed-out"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('45ed5b09d86fe5e5-0', '1f01c60cc300', 1798762980000000, 1, 0, 0, '{"worker_id": "", "lease_ms": 30000, "queues": ["logged"], "job_types": [], "capacity": 1, "region": "", "labels": [], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('streamerbeaa2454bf726dab-0', '1f01c60cc300', 1798762980000000, 0, 0, 1, '{"worker_id": "streamer", "lease_ms": 30000, "queues": ["idle"], "job_types": [], "capacity": 4, "region": "", "labels": [["os", "linux"]], "sig_hashes": [], "tenant_id": null}', 1798762980000000, 0);
INSERT INTO dueline.workers VALUES ('flows870e039282fc9c36-0', '1f01c60cc300', 1798762980000000, 0, 1, 1, '{"worker_id": "flows", "lease_ms": 30000, "queues": ["workflows"], "job_types": ["after", "children", "failed", "retrying", "retrying its first step", "running", "share", "signal", "snoozed", "timer"], "capacity": 20, "region": "", "labels": [], "sig_hashes": [["after", "e3b0c44298fc1c14"], ["children", "e3b0c44298fc1c14"], ["failed", "e3b0c44298fc1c14"], ["retrying", "e3b0c44298fc1c14"], ["retrying its first step", "e3b0c44298fc1c14"], ["running", "e3b0c44298fc1c14"], ["share", "d887db09649dab0d"], ["signal", "e3b0c44298fc1c14"], ["snoozed", "e3b0c44298fc1c14"], ["timer", "e3b0c44298fc1c14"]], "tenant_id": null}', 1798762980000000, 0);
SELECT pg_catalog.setval('dueline.cascades_seq_seq', 1, true);
SELECT pg_catalog.setval('dueline.dependencies_seq_seq', 46, true);
SELECT pg_catalog.setval('dueline.inbox_seq_seq', 1, true);
SELECT pg_catalog.setval('dueline.live_runs_seq_seq', 136, true);
SELECT pg_catalog.setval('dueline.log_chunks_seq_seq', 1, true);
SELECT pg_catalog.setval('dueline.skips_seq_seq', 9, true);
ALTER TABLE ONLY dueline.apps
    ADD CONSTRAINT apps_pkey PRIMARY KEY (name);
ALTER TABLE ONLY dueline.backlog_samples
    ADD CONSTRAINT backlog_samples_pkey PRIMARY KEY (at);
ALTER TABLE ONLY dueline.capabilities
    ADD CONSTRAINT capabilities_pkey PRIMARY KEY (name);
ALTER TABLE ONLY dueline.cascades
    ADD CONSTRAINT cascades_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY dueline.debounce_keys
    ADD CONSTRAINT debounce_keys_pkey PRIMARY KEY (debounce_key);
ALTER TABLE ONLY dueline.dependencies
    ADD CONSTRAINT dependencies_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY dueline.dueline_version
    ADD CONSTRAINT dueline_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY dueline.finished_runs
    ADD CONSTRAINT finished_runs_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY dueline.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY dueline.job_revisions
    ADD CONSTRAINT job_revisions_pkey PRIMARY KEY (job_name, revision);
ALTER TABLE ONLY dueline.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (job_name);
ALTER TABLE ONLY dueline.lanes
    ADD CONSTRAINT lanes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY dueline.large_data
    ADD CONSTRAINT large_data_pkey PRIMARY KEY (run_id);
ALTER TABLE ONLY dueline.live_runs
    ADD CONSTRAINT live_runs_pkey PRIMARY KEY (seq) WITH (fillfactor='45');
ALTER TABLE ONLY dueline.log_chunks
    ADD CONSTRAINT log_chunks_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY dueline.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (name);
ALTER TABLE ONLY dueline.run_aliases
    ADD CONSTRAINT run_aliases_pkey PRIMARY KEY (id);
ALTER TABLE ONLY dueline.servers
    ADD CONSTRAINT servers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY dueline.signals
    ADD CONSTRAINT signals_pkey PRIMARY KEY (run_seq, "position");
ALTER TABLE ONLY dueline.skips
    ADD CONSTRAINT skips_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY dueline.slots
    ADD CONSTRAINT slots_pkey PRIMARY KEY (slot_key);
ALTER TABLE ONLY dueline.steps
    ADD CONSTRAINT steps_pkey PRIMARY KEY (run_seq, "position");
ALTER TABLE ONLY dueline.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (name);
ALTER TABLE ONLY dueline.workers
    ADD CONSTRAINT workers_pkey PRIMARY KEY (key);
CREATE INDEX aliases_by_run ON dueline.run_aliases USING btree (run_id);
CREATE INDEX capabilities_by_app ON dueline.capabilities USING btree (app);
CREATE INDEX cascades_by_scope ON dueline.cascades USING btree (scope, seq);
CREATE INDEX debounce_keys_by_run ON dueline.debounce_keys USING btree (latest_run_id);
CREATE INDEX dependencies_of_run ON dueline.dependencies USING btree (run_seq, step, seq);
CREATE INDEX dependencies_on_run ON dueline.dependencies USING btree (dependency_seq, seq);
CREATE INDEX dependencies_unmet ON dueline.dependencies USING btree (run_seq, step, ended_as) WHERE (ended_as <> 4);
CREATE INDEX finished_badly ON dueline.finished_runs USING btree (phase, seq, lane_id) WHERE (phase > 4);
CREATE UNIQUE INDEX finished_by_id ON dueline.finished_runs USING btree (id);
CREATE INDEX finished_by_job ON dueline.finished_runs USING btree (job_name, seq) WHERE (job_name IS NOT NULL);
CREATE INDEX finished_by_parent ON dueline.finished_runs USING btree (parent_id, seq) WHERE (parent_id IS NOT NULL);
CREATE INDEX finished_by_root ON dueline.finished_runs USING btree (root_id, seq) WHERE (root_id IS NOT NULL);
CREATE INDEX finished_by_time ON dueline.finished_runs USING btree (phase, finished_at);
CREATE INDEX inbox_by_id ON dueline.inbox USING btree (id);
CREATE INDEX jobs_by_app ON dueline.jobs USING btree (app) WHERE (app IS NOT NULL);
CREATE UNIQUE INDEX jobs_by_id ON dueline.jobs USING btree (job_id);
CREATE INDEX jobs_by_owner ON dueline.jobs USING btree (owner, job_name) WHERE (owner IS NOT NULL);
CREATE INDEX jobs_due ON dueline.jobs USING btree (next_run_at) WHERE (enabled AND (schedule_error IS NULL));
CREATE INDEX jobs_overdue ON dueline.jobs USING btree (overdue_at) WHERE (overdue_at IS NOT NULL);
CREATE INDEX lanes_by_queue ON dueline.lanes USING btree (queue);
CREATE INDEX live_by_deadline ON dueline.live_runs USING btree (start_deadline_at) WHERE (start_deadline_at IS NOT NULL);
CREATE INDEX live_by_debounce_key ON dueline.live_runs USING btree (debounce_key, seq) WHERE (debounce_key IS NOT NULL);
CREATE UNIQUE INDEX live_by_id ON dueline.live_runs USING btree (id) WITH (fillfactor='45');
CREATE INDEX live_by_parent ON dueline.live_runs USING btree (parent_id, seq) WHERE (parent_id IS NOT NULL);
CREATE INDEX live_by_root ON dueline.live_runs USING btree (root_id, seq) WHERE (root_id IS NOT NULL);
CREATE INDEX live_by_slot ON dueline.live_runs USING btree (slot_key, phase, priority DESC, run_at, seq) WHERE (slot_key IS NOT NULL);
CREATE UNIQUE INDEX live_by_unique_key ON dueline.live_runs USING btree (unique_key) WHERE (unique_key IS NOT NULL);
CREATE INDEX live_keeping_slot ON dueline.live_runs USING btree (slot_key) WHERE (keeps_slot = 1);
CREATE INDEX live_ready ON dueline.live_runs USING btree (lane_id, priority DESC, run_at, seq) WHERE (phase = 2);
CREATE INDEX live_ready_by_tenant ON dueline.live_runs USING btree (lane_id, tenant_id, priority DESC, run_at, seq) WHERE ((phase = 2) AND (tenant_id IS NOT NULL));
CREATE INDEX live_retrying ON dueline.live_runs USING btree (seq) WHERE ((attempts + redeliveries) > 0);
CREATE INDEX live_running ON dueline.live_runs USING btree (expires_at) WHERE (phase = 3);
CREATE INDEX live_scheduled ON dueline.live_runs USING btree (run_at) WHERE (phase = 0);
CREATE INDEX live_scheduled_by_lane ON dueline.live_runs USING btree (lane_id, run_at) WHERE (phase = 0);
CREATE INDEX live_waiting ON dueline.live_runs USING btree (lane_id) WHERE (phase = '-1'::integer);
CREATE INDEX log_chunks_by_try ON dueline.log_chunks USING btree (run_id, lease_token);
CREATE INDEX ready_feed_by_age ON dueline.ready_feed USING btree (added_at);
CREATE INDEX ready_feed_by_xid ON dueline.ready_feed USING btree (xid);
CREATE INDEX revisions_orphaned ON dueline.job_revisions USING btree (orphaned_at) WHERE (orphaned_at IS NOT NULL);
CREATE UNIQUE INDEX signals_by_id ON dueline.signals USING btree (signal_id, run_seq) WHERE (signal_id IS NOT NULL);
CREATE INDEX signals_unconsumed ON dueline.signals USING btree (run_seq, name, "position") WHERE (consumed = 0);
CREATE INDEX skips_by_age ON dueline.skips USING btree (recorded_at);
CREATE INDEX skips_by_job ON dueline.skips USING btree (job_name, seq);
CREATE UNIQUE INDEX steps_by_key ON dueline.steps USING btree (run_seq, name, kind, number) WHERE (number > 0);
CREATE UNIQUE INDEX tokens_by_hash ON dueline.tokens USING btree (secret_hash);
