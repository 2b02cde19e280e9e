-- dueline.enqueue, as it is today. A change needs a migration that runs this file again, which
-- keeps the grants and waits for no caller. The signature is public API.
-- `define_enqueue_function` fills in the ranges and the names of `domain.options`.
--
-- It runs with its owner's rights, so that a caller needs none on any table. That is why it has a
-- search_path of its own, and casts `data` only once its type is known to be a built-in one.
CREATE OR REPLACE FUNCTION dueline.enqueue(
    job_type text,
    data anycompatible DEFAULT '{}'::text,
    options jsonb DEFAULT '{}'
) RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    now_us bigint := date_part('epoch', clock_timestamp()) * 1000000;
    is_binary boolean := pg_typeof(data) = 'bytea'::regtype;
    body bytea;
    run_id uuid;
    settings bytea;
    key text;
    value jsonb;
    is_nested boolean;
    field text;
    seen text[] := '{}';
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
        -- Each option, and then each member of those that hold options, as in debounce.key.
        FOR key, value, is_nested IN
            SELECT given.key, given.value, false FROM jsonb_each(options - 'id') AS given
            UNION ALL
            SELECT holder.key || '.' || member.key, member.value, true
            FROM jsonb_each(options) AS holder,
                jsonb_each(
                    CASE jsonb_typeof(holder.value) WHEN 'object' THEN holder.value END
                ) AS member
        LOOP
            CONTINUE WHEN value = 'null';
            -- The names of tags are the caller's own, and are checked with `tags`.
            CONTINUE WHEN is_nested AND starts_with(key, 'tags.');
            -- Protobuf's JSON has two spellings of a name, such as delay_ms and delayMs.
            field := lower(regexp_replace(key, '([a-z])([A-Z])', '\1_\2', 'g'));
            scalar := value #>> '{}';
            bounds := CASE field $RANGES END;
            IF key !~ '^(([a-z_]+|[a-z]+([A-Z][a-z]+)+)(\.|$)){1,2}$' OR is_nested <> (key ~ '\.') THEN
                fault := 'is not a field of NewRun';
            ELSIF field = ANY (seen) THEN
                fault := 'is given in two spellings';
            ELSIF bounds IS NOT NULL THEN
                -- Arithmetic in SQL often gives 1000.000.
                IF scalar !~ '^-?[0-9]{1,19}(\.0+)?$' THEN
                    fault := 'must be a whole number';
                ELSIF scalar::numeric NOT BETWEEN bounds[1] AND bounds[2] THEN
                    fault := format('is %s; it must be from %s to %s', scalar, bounds[1], bounds[2]);
                ELSIF field = 'concurrency_limit' AND scalar::numeric > 0
                    AND coalesce(options ->> 'concurrency_key', options ->> 'concurrencyKey', '') = ''
                THEN
                    fault := 'needs a concurrency_key';
                END IF;
            ELSIF field IN ('retry_policy.backoff_multiplier', 'retry_policy.backoff_randomization') THEN
                bounds := ARRAY[(field = 'retry_policy.backoff_multiplier')::int];
                IF scalar !~ '^-?[0-9]{1,100}(\.[0-9]+)?$' THEN
                    fault := 'must be a number';
                ELSIF scalar::numeric < bounds[1] THEN
                    fault := format('is %s; it must be at least %s', scalar, bounds[1]);
                END IF;
            ELSIF field IN ('queue', 'traceparent', $NAMES) THEN
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'string' THEN 'must be a string; cast it with ::text'
                    WHEN length(scalar) > 200 THEN 'is over the limit of 200 characters'
                    WHEN scalar ~ '[\x01-\x1f\x7f]' THEN 'contains a control character'
                    WHEN field = 'queue' AND starts_with(scalar, 'app/') THEN
                        'is under app/, which takes runs only from manifest jobs and InvokeCapability'
                    WHEN field = 'queue' AND strpos(scalar, '*') > 0 THEN
                        'has a *, but queues are not matched by pattern; name each in full'
                    WHEN field = 'traceparent' AND scalar !~ '^[ -~]*$' THEN 'must be printable ASCII'
                END;
            ELSIF field = 'ordered' THEN
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'boolean' THEN 'must be true or false'
                    WHEN value = 'false' THEN NULL
                    WHEN coalesce(options ->> 'concurrency_key', options ->> 'concurrencyKey', '') = ''
                    THEN 'needs a concurrency_key'
                    WHEN coalesce(options ->> 'concurrency_limit', options ->> 'concurrencyLimit')
                        !~ '^[01](\.0+)?$'
                    THEN 'runs go one at a time, so concurrency_limit must be 1'
                END;
            ELSIF field = 'rate_limits' THEN
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'array' THEN 'must be a list'
                    WHEN jsonb_array_length(value) > 4 THEN 'is over the limit of 4 items'
                    ELSE (
                        SELECT min(CASE
                            WHEN jsonb_typeof(rate) <> 'object' THEN 'each item must be an object'
                            WHEN rate - '{key, limit, per_ms, perMs, cost, shared}'::text[] <> '{}'
                            THEN 'an item takes only key, limit, per_ms, cost and shared'
                            WHEN jsonb_typeof(rate -> 'key') IS DISTINCT FROM 'string'
                                OR btrim(rate ->> 'key') = ''
                                OR rate ->> 'key' !~ '^[^\x01-\x1f\x7f]{1,200}$'
                            THEN 'each key must be a string of 1 to 200 characters with no controls'
                            WHEN namesakes > 1 THEN 'give each rate a key of its own'
                            WHEN jsonb_typeof(rate -> 'shared') NOT IN ('boolean', 'null') THEN
                                'shared must be true or false'
                            WHEN most !~ '^[1-9][0-9]{0,14}(\.0+)?$'
                                OR per_ms !~ '^[1-9][0-9]{0,14}(\.0+)?$'
                                OR cost !~ '^[0-9]{1,15}(\.0+)?$'
                            THEN 'limit, per_ms and any cost must be whole numbers, 1 or more'
                            WHEN per_ms::numeric > 2678400000 THEN 'per_ms is over the limit of 31 days'
                            WHEN cost::numeric > most::numeric THEN
                                'a cost is above its limit, so it could never start'
                        END)
                        FROM (
                            SELECT rate,
                                coalesce(rate ->> 'limit', '') AS most,
                                coalesce(rate ->> 'per_ms', rate ->> 'perMs', '') AS per_ms,
                                coalesce(rate ->> 'cost', '1') AS cost,
                                count(*) OVER (
                                    PARTITION BY rate ->> 'key', coalesce(rate ->> 'shared', 'false')
                                ) AS namesakes
                            FROM jsonb_array_elements(value) AS item(rate)
                        ) AS rates
                    )
                END;
            ELSIF field = 'no_timeout' THEN
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'boolean' THEN 'must be true or false'
                    WHEN value = 'true'
                        AND coalesce(options ->> 'timeout_ms', options ->> 'timeoutMs') !~ '^0(\.0+)?$'
                    THEN 'cannot be given together with timeout_ms'
                END;
            ELSIF field IN ('placement.labels', 'tags') THEN
                bounds := ARRAY[CASE field WHEN 'tags' THEN 16 ELSE 64 END];
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'object' THEN 'must be an object'
                    WHEN (SELECT count(*) FROM jsonb_each(value)) > bounds[1] THEN
                        format('is over the limit of %s items', bounds[1])
                    ELSE (
                        SELECT min(format('the %s %L %s', CASE field WHEN 'tags' THEN 'tag' ELSE 'label' END,
                            left(label.name, 200), CASE
                            WHEN jsonb_typeof(label.given) <> 'string' THEN
                                'must be a string; cast it with ::text'
                            WHEN field = 'tags' AND strpos(label.name, '=') > 0 THEN
                                'must have no = in its name'
                            ELSE 'needs a name, and takes at most 200 characters with no controls'
                        END))
                        FROM jsonb_each(value) AS label(name, given)
                        WHERE jsonb_typeof(label.given) <> 'string'
                            OR btrim(label.name) = ''
                            OR field = 'tags' AND strpos(label.name, '=') > 0
                            OR label.name !~ '^[^\x01-\x1f\x7f]{1,200}$'
                            OR label.given #>> '{}' !~ '^[^\x01-\x1f\x7f]{0,200}$'
                    )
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
                BEGIN
                    PERFORM scalar::timestamptz;
                EXCEPTION WHEN data_exception THEN
                    fault := coalesce(fault, 'is not a date and time that exists');
                END;
            ELSIF field = 'actor_json' THEN
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'string' THEN
                        'must be a string; JSON goes inside it, as text'
                    WHEN length(convert_to(scalar, 'UTF8')) > 65536 THEN 'is over the limit of 64 KiB'
                END;
                BEGIN
                    PERFORM nullif(scalar, '')::json;
                EXCEPTION WHEN data_exception THEN
                    fault := coalesce(fault, 'is not valid JSON');
                END;
            ELSIF field = 'debounce' THEN
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'object' THEN 'must be an object'
                    WHEN btrim(coalesce(value ->> 'key', '')) = '' THEN 'needs a key'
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
            seen := seen || field;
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
$$;

REVOKE ALL ON FUNCTION dueline.enqueue FROM PUBLIC;
