# Functions that jq has and jaq lacks, or gives another meaning.

def del(f): delpaths([path(f)]);
def leaf_paths: paths(scalars);
def pick(f): . as $whole | reduce path(f) as $path (null; setpath($path; $whole | getpath($path)));
def in(whole): . as $key | whole | has($key);
def inside(whole): . as $part | whole | contains($part);
def index($part): indices($part) | .[0];
def rindex($part): indices($part) | .[-1];
def IN(candidates): . as $value | any(candidates; . == $value);
def IN(values; candidates): any(values; IN(candidates));
def INDEX(rows; id): reduce rows as $row ({}; .[$row | id | tostring] = $row);
def INDEX(id): INDEX(.[]; id);
def JOIN($index; rows; id): rows | [., $index[id]];
def JOIN($index; rows; id; combine): JOIN($index; rows; id) | combine;
def JOIN($index; id): [JOIN($index; .[]; id)];
def from_entries:
  reduce .[] as $entry ({};
    .[$entry | .key // .Key // .name // .Name // .k // .K | tostring] =
      ($entry | if has("value") then .value elif has("Value") then .Value else .v end));
def with_entries(f): to_entries | map(f) | from_entries;
def transpose: . as $rows | [range(map(length) | max // 0) as $column | $rows | map(.[$column])];
def flatten($depth):
  if $depth < 0 then error("flatten depth must not be negative")
  else [.[] | if isarray and $depth > 0 then flatten($depth - 1)[] end] end;
def flatten: flatten(infinite);
def reverse_array: reverse;
def reverse: if isstring then explode | reverse_array | implode else . // [] | reverse_array end;
def ltrimstr($start): if isstring and ($start | isstring) and startswith($start) then .[($start | length):] end;
def rtrimstr($last): if isstring and ($last | isstring) and endswith($last) then .[:length - ($last | length)] end;
def toboolean:
  if . == true or . == "true" then true
  elif . == false or . == "false" then false
  else error("\(type) cannot be parsed as a boolean") end;
def gamma: lgamma;
def @json: tojson;

def tostream:
  def events($path):
    if (isarray or isobject) and length > 0
    then (keys_unsorted[] as $key | .[$key] | events($path + [$key])), [$path + [keys_unsorted[-1]]]
    else [$path, .] end;
  events([]);
def fromstream(events):
  foreach events as $event ({};
    (if .is_whole then {} end)
    | if $event | length == 2 then setpath(["value"] + $event[0]; $event[1]) end
    | .is_whole = (($event[0] | length) + ($event | length) == 2);
    select(.is_whole).value);
def truncate_stream(events): . as $depth | null | events | select(.[0] | length > $depth) | .[0] |= .[$depth:];

# A pattern alone may be an array of itself and its flags.
def pattern_and_flags: if isarray then . else [.] end;
def match($pattern; $flags): match_all($pattern; $flags)[];
def match($pattern): ($pattern | pattern_and_flags) as [$source, $flags] | match($source; $flags);
def test($pattern): if $pattern | isarray then test($pattern[0]; $pattern[1]) else test($pattern; null) end;
def capture($pattern; $flags): capture_all($pattern; $flags)[];
def capture($pattern): ($pattern | pattern_and_flags) as [$source, $flags] | capture($source; $flags);
def scan($pattern; $flags):
  match($pattern; "g" + $flags) | if .captures == [] then .string else .captures | map(.string) end;
def scan($pattern): scan($pattern; null);

def todateiso8601: (numbers |= floor) | strftime("%Y-%m-%dT%H:%M:%SZ");
def todate: todateiso8601;

def debug: (["DEBUG:", .] | log_line) as $_ | .;
def debug(messages): (messages | debug | empty), .;
def stderr: log_line;
def halt_error: error;
def halt_error($_): error;
def input_filename: $source;

# For logs.

def to_epoch: to_epoch("s");
def parse_kv: parse_kv(" "; "=");

def parse_query:
  reduce (ltrimstr("?") | split("&")[] | select(. != "") | split("=") | [.[0], (.[1:] | join("="))]
    | map(split("+") | join(" ") | url_decode)) as [$name, $value]
    ({}; .[$name] |= if . == null then $value else [.] + [$value] | flatten end);

def parse_url:
  capture("^(?:(?:(?<scheme>[A-Za-z][A-Za-z0-9+.-]*):)?//(?:(?<user>[^:/?#@]*)(?::[^/?#]*)?@)?"
    + "(?<host>\\[[^\\]]*\\]|[^:/?#]*)(?::(?<port>[0-9]+)?)?)?(?<path>[^?#]*)(?:\\?(?<query>[^#]*))?(?:#(?<fragment>.*))?$"; "m")
  | if .host == null and (.path | startswith("/") | not) then error("the text has neither a host nor a path that starts with `/`") end
  | (.scheme, .host | strings) |= ascii_downcase
  | (.port | strings) |= tonumber
  | .query |= (. // "" | parse_query);

def parse_access_log:
  def quoted($name): "\"(?<" + $name + ">(?:[^\"\\\\]|\\\\.)*)\"";
  (capture("^(?<client>\\S*[^\\s,]) (?<ident>-|[^\\s.:]+) (?<user>-|[^-].*?) \\[(?<time>[^\\]]+)\\] " + quoted("request")
    + " (?<status>[0-9]{3}|-) (?<bytes>[0-9]+|-)(?: " + quoted("referer") + " " + quoted("user_agent") + ")?(?: (?<extra>.+))?$")
    // error("the line is not in the common or combined log format"))
  | map_values(if . == "-" then null end)
  | (.request, .referer, .user_agent | strings) |= gsub("\\\\(?<escaped>[\"\\\\])"; .escaped)
  | (.status, .bytes | strings) |= tonumber
  | .time |= to_rfc3339
  | . + ((.request | strings | capture("^(?<method>[A-Z-]+) (?<url>.+?)(?: (?<protocol>HTTP/[0-9.]+))?$"))
    // {method: null, url: null, protocol: null});
