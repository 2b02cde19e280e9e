-- dueline.publish, as it is today. It is defined, and runs with its owner's rights, as
-- dueline.enqueue does. The signature is public API.
--
-- An event shares the inbox with runs. Its name stands in job_type after the character U+001F,
-- which no run's type may contain.
CREATE OR REPLACE FUNCTION dueline.publish(
    name text,
    data anycompatible DEFAULT 'null'::text,
    options jsonb DEFAULT '{}'
) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    row_id uuid := gen_random_uuid();
    body text;
    settings jsonb := '{}';
    key text;
    value jsonb;
    field text;
    scalar text;
    fault text;
BEGIN
    IF pg_typeof(data) <> ALL ('{text, varchar, json, jsonb}'::regtype[]) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('data: must be text, json or jsonb, not %s', pg_typeof(data)),
            HINT = 'Convert it with to_jsonb().';
    END IF;
    body := coalesce(data::text, 'null');

    IF name IS NULL OR btrim(name) = '' THEN
        fault := 'name: is required';
    ELSIF length(name) > 200 THEN
        fault := format('name: has %s characters; the limit is 200', length(name));
    ELSIF name ~ '[\x01-\x1f\x7f]' THEN
        fault := 'name: contains a control character';
    ELSIF name <> btrim(name) THEN
        fault := 'name: starts or ends with white space';
    ELSIF length(convert_to(body, 'UTF8')) > 262144 THEN
        fault := format('data: is %s bytes; the limit is 256 KiB', length(convert_to(body, 'UTF8')));
    ELSIF jsonb_typeof(options) <> 'object' THEN
        fault := format('options: must be a JSON object; it is a JSON %s', jsonb_typeof(options));
    ELSE
        -- This block writes nothing, so it uses up none of the caller's subtransactions.
        BEGIN
            PERFORM body::json;
            IF length(body) > 128 THEN
                fault := CASE WHEN jsonb_path_exists(
                    body::jsonb, 'strict $.**{64} ? (@.type() == "object" || @.type() == "array")'
                ) THEN 'data: is nested deeper than the limit of 64 levels' END;
            END IF;
        EXCEPTION
            WHEN invalid_text_representation THEN
                fault := 'data: is not valid JSON; to send text, convert it with to_jsonb()';
            -- It is JSON that jsonb cannot hold, so the server checks its depth.
            WHEN untranslatable_character OR numeric_value_out_of_range THEN NULL;
        END;
    END IF;

    IF fault IS NULL THEN
        FOR key, value IN SELECT given.key, given.value FROM jsonb_each(options) AS given LOOP
            -- Protobuf's JSON has two spellings of a name.
            field := CASE key WHEN 'eventId' THEN 'event_id' WHEN 'tenantId' THEN 'tenant_id' ELSE key END;
            scalar := value #>> '{}';
            IF field <> ALL ('{key, event_id, tenant_id, traceparent}') THEN
                fault := 'is not an option; those are key, event_id, tenant_id and traceparent';
            ELSIF value = 'null' THEN
                CONTINUE;
            ELSIF settings ? field THEN
                fault := 'is given in two spellings';
            ELSIF field = 'tenant_id' THEN
                IF scalar !~ '^-?[0-9]{1,19}$' THEN
                    fault := 'must be a whole number';
                ELSIF scalar::numeric NOT BETWEEN -9223372036854775808 AND 9223372036854775807 THEN
                    fault := 'does not fit 64 bits';
                END IF;
            ELSE
                fault := CASE
                    WHEN jsonb_typeof(value) <> 'string' THEN 'must be a string; cast it with ::text'
                    WHEN length(scalar) > 200 THEN 'is over the limit of 200 characters'
                    WHEN scalar ~ '[\x01-\x1f\x7f]' THEN 'contains a control character'
                    WHEN field = 'traceparent' AND scalar !~ '^[ -~]*$' THEN 'must be printable ASCII'
                END;
            END IF;
            IF fault IS NOT NULL THEN
                fault := format('%s: %s', left(key, 200), fault);
                EXIT;
            END IF;
            settings := settings || jsonb_build_object(field, scalar);
        END LOOP;
    END IF;
    IF fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = fault;
    END IF;

    IF coalesce(settings ->> 'event_id', '') = '' THEN
        settings := settings || jsonb_build_object('event_id', row_id);
    END IF;
    INSERT INTO dueline.inbox (id, added_at, job_type, is_binary, options_json, data)
    VALUES (
        row_id, date_part('epoch', clock_timestamp()) * 1000000, chr(31) || name, false,
        convert_to(settings::text, 'UTF8'), convert_to(body, 'UTF8')
    );
    RETURN settings ->> 'event_id';
END
$$;

REVOKE ALL ON FUNCTION dueline.publish FROM PUBLIC;
