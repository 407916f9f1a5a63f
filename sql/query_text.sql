-- How a value of a result is written as text. `value` is an expression.

-- name: instant
CASE WHEN isfinite({value})
     THEN strftime(make_timestamp(epoch_us({value})), '%Y-%m-%dT%H:%M:%S.%nZ')
     ELSE {value}::VARCHAR END

-- name: local_time
strftime({value}, '%Y-%m-%dT%H:%M:%S.%n')

-- name: decimal
-- DuckDB writes `.5` where a type has no room for a digit before the point.
regexp_replace({value}::VARCHAR, '^(-?)\.', '\10.')

-- name: bytes
CASE WHEN encode(decode({value}, 'ignore')) = {value}
     THEN decode({value}, 'ignore') ELSE {value}::VARCHAR END

-- name: json_number
CASE WHEN {exact} THEN {text} ELSE '"' || {text} || '"' END

-- name: json_list
'[' || array_to_string(list_transform({value}, lambda {item}: {written}), ',') || ']'

-- name: json_map
'{{' || array_to_string(
    list_transform(
        map_entries({value}), lambda {item}: to_json({item}.key::VARCHAR) || ':' || {written}
    ), ','
) || '}}'

-- name: csv_inert
-- A spreadsheet runs a cell that starts like a formula, even in quotes.
regexp_replace({value}, '^(\s*[-=+@－＝＋＠]|[\t\r\n])', '''\1')

-- name: csv_quoted
CASE WHEN regexp_matches({value}, '^$|[",;\t\r\n]')
     THEN '"' || replace({value}, '"', '""') || '"' ELSE {value} END

-- name: csv_line
-- Readers skip a blank line, which a lone NULL would be.
coalesce(nullif({line}, ''), '""')
