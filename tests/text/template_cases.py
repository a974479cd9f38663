"""Templates and conversations on which Shoal must agree with transformers."""

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide",
            "description": 'Height of the "tide" at a port\'s <gauge> & 潮',
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {"type": "string", "description": "Its name", "enum": ["Brest", "Å"]},
                    "hours": {"type": "array", "description": "When", "items": {"type": "number"}},
                    "datum": {"type": "integer", "description": "Zero", "maximum": 2**64 - 1},
                },
                "required": ["port"],
            },
        },
    }
]
ARGUMENTS = {"port": "Å\n", "hours": [1.5, 1e-7, 24], "exact": True, "datum": None}
CALL = {"id": "call00001", "type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}}


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


CHAT = [
    says("system", " Be brief. "),
    says("user", "Привет, 世界 👩‍🔬!\r\n\tdef f(): return '{{ x }}' \\ \"<|im_end|>\"\u3000"),
    says("assistant", "<think>\nHm.\n</think>\n\nHello. ", name=None),
    says("user", ""),
]
TOOL_CHAT = [
    says("user", "When is high tide?"),
    says("assistant", "", tool_calls=[CALL], reasoning="I should look it up."),
    says("tool", '{"metres": 4.2}', tool_call_id="call00001", name="tide"),
    says("assistant", "At noon.", reasoning_content="That is high."),
    says("user", "Thanks"),
]
CONVERSATIONS = [
    {"messages": CHAT, "add_generation_prompt": True},
    {"messages": CHAT[1:2], "add_generation_prompt": True},
    {"messages": CHAT[1:3]},
    {"messages": CHAT[:2], "add_generation_prompt": True, "variables": {"enable_thinking": False}},
    {"messages": [*CHAT[:2], says("assistant", "It is ")], "continue_final_message": True},
    {"messages": TOOL_CHAT, "tools": TOOLS, "add_generation_prompt": True},
    {"messages": TOOL_CHAT[:3], "tools": TOOLS, "add_generation_prompt": True},
]

AWKWARD_TOOL = {
    "type": "function",
    "function": {
        "name": "chart",
        "description": "",
        "parameters": {
            "properties": {
                "scale": {"type": ["number", "null"], "default": 1.0},
                "unit": {"type": "string", "enum": ["m", "ft"], "default": "m"},
                "mark": {"oneOf": [{"type": "string", "default": "é"}, {"type": "boolean"}]},
                "area": {"type": "object", "properties": {"items": {"type": "array"}}},
                "legs": {"type": "array", "items": {"type": "object"}, "nullable": True},
            }
        },
    },
}
CALL_AS_TEXT = CALL | {"function": {"name": "tide", "arguments": '{"port":"Å"}'}}
# What only the templates of reasoning models and agents tell apart.
AGENT_CONVERSATIONS = [
    {
        "messages": messages,
        "tools": [*TOOLS, AWKWARD_TOOL] if variables else None,
        "add_generation_prompt": messages[-1]["role"] != "assistant",
        "variables": variables,
    }
    for messages in (
        CHAT[:2],
        [CHAT[0], *CHAT],
        TOOL_CHAT[:3],
        TOOL_CHAT[:4],
        [TOOL_CHAT[0], says("assistant", None, tool_calls=[CALL_AS_TEXT]), TOOL_CHAT[2]],
        [TOOL_CHAT[0], says("assistant", "Hm", tool_calls=[CALL_AS_TEXT] * 2), *TOOL_CHAT[2:]],
        [TOOL_CHAT[0], says("assistant", "Hm", tool_calls=[CALL] * 2), *TOOL_CHAT[2:3] * 2],
    )
    for variables in (
        {},
        {"thinking": True, "enable_thinking": True, "reasoning_effort": "high"},
        {"thinking": False, "enable_thinking": False, "builtin_tools": ["browser", "python"]},
    )
]

# Each renders every conversation.
CHAT_TEMPLATES = [
    "{{ messages }} {{ tools }} {{ documents }} {{ eos_token }} {{ enable_thinking }}"
    "{{ messages[-1].content }}",
    """\
{%- macro describe(schema, level=0) %}
    {% if schema.type == 'object' %}
        {% for name, field in schema.properties | dictsort %}
{{ '  ' * level }}{{ name }}{{ '?' if name not in schema.required }}: {{ describe(field, level+1) }}
        {% endfor %}
    {% elif 'items' in schema -%}
        {{ describe(schema['items']) | trim }}[]
    {%- else -%}
        {{ schema.enum | map('tojson') | join(' | ') or schema.type }}
    {%- endif %}
{% endmacro %}
{% set state = namespace(question=-1, calls=[]) %}
{% for message in messages[::-1] if state.question < 0 %}
    {% if message.role == 'user' %}{% set state.question = loop.index0 %}{% endif %}
{% endfor %}
{% for tool in tools or [] %}
    {{- describe(tool.function.parameters) | indent(2, true) }}{{ tool | tojson(indent=2) }}
{% endfor %}
{% for message in messages %}
    {# Only the answer is kept. #}
    {% set text = message.content.split('</think>')[-1].lstrip('\\n') %}
    {% if loop.first or loop.previtem.role != message.role %}<|{{ message.role }}|>{% endif %}
    {% generation %}{{ message.get('thinking', '') ~ text | trim }}{% endgeneration %}
    {% for call in message.tool_calls | map(attribute='function') %}
        {% set state.calls = state.calls + [call.name] %}
        {% for key, value in call.arguments.items() %}{{ key }}={{ value }};{% endfor %}
    {% endfor %}
    {{- eos_token }}
{% endfor %}
{{ state.calls }} {{ state.question }} {{ strftime_now('%Y') | length }}
""",
    """\
{% if thinking is not defined %}{% set thinking = enable_thinking | default(false) %}{% endif %}
{{ tools | tojson(separators=(',', ':')) if tools }}{{ reasoning_effort or 'medium' }}
{% set seen = namespace(answer=-1) %}
{% for i in range(messages | length - 1, -1, -1) %}
    {% if messages[i].role == 'assistant' and not messages[i].get('tool_calls') %}
        {% set seen.answer = i %}{% break %}
    {% endif %}
{% endfor %}
{% for turn in messages[:seen.answer + 1] + messages[seen.answer + 1:] %}
    {{- turn.get('name') or turn['role'] }}:{{ messages[loop.index:] | length }}
    {%- if 'thinking' in turn and loop.index0 > seen.answer %}{{ turn.thinking.strip() }}{% endif %}
    {%- if turn.content is string %}{{ turn.content.split('</think>', 1)[-1] | tojson }}{% endif %}
    {% for call in turn.tool_calls or [] %}
        {% if call.function %}{% set call = call.function %}{% endif %}
        {{ 'functions.' + call.name + ':' + loop.index0 | string }}
        {% for key, value in call.arguments.items() if call.arguments is mapping %}
            {{ key }} {{ value | tojson(ensure_ascii=False) if value is not string else value }}
        {% endfor %}
    {% endfor %}
{% endfor %}
{{- '<think>' if thinking else '</think>' }}
""",
]

STATEMENTS = r"""
{{ 'a' "b" '\n\t\\\'\x41\u00e9\U0001F600\101\0\q' }}{{ '}} %} #}' }}{{ {'a': {'b': 1}} }}
{{ 1_000 }} {{ 1.5e3 }} {{ 2E-5 }} {{ [[1, 2]].0.1 }} {{ 1, }} {{ () }} {{ [1, 2,] }}
{{ 1 + 2 * 3 - 4 // 3 % 2 }} {{ 1 ~ 2 * 3 }} {{ -2 | abs }} {{ - - 1 }} {{ +true }} {{ 7 / 2 }}
{{ 1 < 2 < 3 }} {{ 3 > 2 > 2 }} {{ not 1 == 2 }} {{ not 1 in [1] }} {{ 'a' + 'b' | upper }}
{{ 0 or '' or 'c' }} {{ 1 and [] }} {{ 1 if 0 }} {{ 1 if 0 else 2 if 0 else 3 }} {{ x and x.y }}
{{ 4 is divisibleby 2 }} {{ 1 is not in [1] }} {{ 1 is eq(1) and x is undefined }}
{{ [1e15, 1e16, 1e-4, 1e-5, 0.1 + 0.2, -0.0, 1 / 3, 1e100, 123456789.125, 5e-324] }}
{% set a, (b, c) = 1, 'xy' %}{{ a }}{{ b }}{{ c }}{% set d = 1, 2 %}{{ d }}
{% set a | trim | upper %} x{% set b = 1 %} {% endset %}{{ a }}{{ b }}
{% filter replace('a', 'b') | upper %}a{{ 'a' }}{% endfilter %}
{% for i in 'abc' %}{{ [loop.index, loop.revindex, loop.revindex0, loop.length] }}{% endfor %}
{% for i in range(5) if i is odd %}{{ loop.nextitem }}{{ loop.last }}{{ loop.depth }}{% endfor %}
{% for i in range(9, 0, -4) %}{{ loop.cycle('a', 'b') }}{{ loop['first'] }}{{ i }}{% endfor %}
{% for a, b in [(1, 2)] %}{% for c in [] %}{% else %}{{ loop.index }}{% endfor %}{% endfor %}
{% for i in 1, 2, 3 %}{% if i == 1 %}{% continue %}{% endif %}{{ i }}{% break %}{% endfor %}
{% if 0: %}a{% elif 0 %}b{% elif 1 %}c{% else %}d{% endif %}
{% macro m(a, b=a ~ '!', c=none) %}{{ [a, b, c] }}{% endmacro %}{{ m(1) ~ m(c=2) ~ m(*[3, 4]) }}
{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(60) | length }}
{% macro f() %}{{ g() }}{% endmacro %}{% macro g() %}g{% endmacro %}{{ f() }}
{% set n = namespace({'a': 1}, b=2) %}{% set n.n = n %}{{ n.n.n.a }}{{ n['b'] }}{{ n.c }}
{% set a = 'x' + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ [a, b, c, b + b] }}
{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [4] %}{{ [a, b, c, b + b, a + [a]] }}
{{ dict([('a', 1)], b=2, **{'a': 3}) }} {{ {1: 'a', 1.0: 'b', true: 'c', none: 1, (1, 2): 3} }}
{% set d = {'items': 1, 'pop': 2} %}{{ d['items'] }}{{ d.items is callable }}{{ d.pop }}{{ d.x }}
{{ {}['items'] is defined }} {{ [].append is defined }} {{ ''.__class__ }} {{ {'_a': 1}._a }}
{{ '%s|%r|%05d|%+.2f|%e|%g|%%' % ('a', 'b', -42, 2.675, 1234.5, 1e-5) }} {{ '%-3d|' | format(1) }}
{{ '{} {{}} {x} {}'.format(1, none, x=[1.0]) }} {{ '{1}{0}'.format('a', 'b') }}
{{ '<' | safe + '<&>' + '"' }} {{ "'" + '<' | safe | trim }} {{ '<' | safe ~ '<' }}
{{ '<' | e | e }}
{{ ["it's", 'a "b"', '\'"', '\x7f\xa0\xe9\u200b\\'] }}
{{ {2: none, 1.5: [], 1: {}} | tojson(indent='\t', sort_keys=true) }} {{ {none: 1} | tojson }}
{{ messages | selectattr('role', 'in', ['user']) | map(attribute='content.0', default='?') | list }}
{{ messages | rejectattr('content') | list }} {{ messages | join(',', attribute='role') }}
{{ messages | sort(attribute='role,content', reverse=true) | map(attribute='content') | list }}
{{ messages | unique(attribute='role') | list | length }} {{ messages | max(attribute='role') }}
{{ strftime_now('%%%Z%z') }} {{ strftime_now('%d %b %Y %f') | length }} {{ strftime_now('') }}
""".strip().split("\n")

FAILING_STATEMENTS = r"""
{{ raise_exception('no') }}
{{ missing() }}
{{ messages.append(1) }}
{{ messages[0].update({}) }}
{{ range(100001) | length }}
{% set a, b = [1] %}
{% set a = {} %}{% set a.b = 1 %}
{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}
{% macro m(a) %}{% endmacro %}{{ m(b=2) }}
{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}
{% break %}
{% if 1 %}
{% endfor %}
{{ 1 + }}
{{ 'a }}
{# a
""".strip().split("\n")

# Every operation is tried on every value, as `a`.
VALUES = r"""
missing ; none ; true ; 0 ; 7 ; -3 ; 2.5 ; -0.0 ; '' ; 'a' ; ' 1_2 ' ; '-1.5e1' ; '<b>' | safe
' aXa, b\u3000é-ß😀 \n\n(x\'y)\r\n' ; [] ; [3, 1, 2, 1] ; ['b', 'A', 'a', ''] ; (1, 'a') ; range(3)
[[2, 1], [1, none]] ; {} ; {'b': 1, 'B': 0, 'a': 2} ; {'a': 1}.items() ; [1, 2] | select
namespace(a=1)
"""
OPERATIONS = r"""
a ; [a] ; not a ; -a ; a.a ; a.b.c ; a['a'] ; a[0] ; a[-1] ; a[-2] ; a[99] ; a[-99] ; a[none]
a() ; a[1:] ; a[:-1] ; a[-2:9] ; a[2:1] ; a[::-1] ; a[-2:0:-2] ; a[::2] ; a[99::-3] ; a[::0]
a | abs ; a | capitalize ; a | count ; a | default(1) ; a | d(1, true) ; a | dictsort ; a | e
a | first ; a | dictsort(true, 'value', true) ; a | float ; a | float(none) ; a | indent ; a | int
a | int(5) ; a | indent('>', true, true) ; a | items | list ; a | join ; a | join(1) ; a | last
a | length ; a | list ; a | lower ; a | map('string') | list ; a | map(attribute=0) | list
a | max ; a | min ; a | min(true) ; a | reject | list ; a | select('string') | list
a | reject('eq', 1) | list ; a | replace('a', 1) ; a | replace('', '-') ; a | replace('', '-', 2)
a | reverse | list ; a | safe + '<' ; a | sort ; a | sort(true, true) ; a | string ; a | sum
a | sum(start=[]) ; a | title ; a | tojson ; a | tojson(true) ; a | tojson(indent=0)
a | tojson(indent=1, sort_keys=true) ; a | tojson(separators=(',', ':')) ; a | trim
a | trim(' a') ; a | unique | list ; a | upper ; a is defined ; a is none ; a is boolean
a is true ; a is false ; a is integer ; a is float ; a is number ; a is string ; a is mapping
a is sequence ; a is iterable ; a is callable ; a is odd ; a is sameas true ; a is sameas none
a.split() ; a.split(none, 1) ; a.split('a') ; a.split('a', 1) ; a.rsplit(maxsplit=1)
a.rsplit('a', 1) ; a.rsplit('\n') ; a.split('') ; a.splitlines() ; a.splitlines(true) ; a.strip()
a.lstrip(' aX') ; a.rstrip() ; a.strip('') ; a.startswith('a') ; a.startswith(('-', 'X'), 2)
a.endswith('\n') ; a.endswith('X', 0, 3) ; a.find('😀') ; a.find('a', 2) ; a.find('y', -9)
a.rfind('a') ; a.rfind('') ; a.index('a') ; a.count('a') ; a.count('') ; a.count(1)
a.replace('a', 'bb', 1) ; a.removeprefix(' a') ; a.removesuffix('\n') ; a.title() ; a.capitalize()
', '.join(a) ; a.get('a') ; a.get('z', 1) ; a.keys() | list ; a.values() | list ; a.items() | list
dict(a) ; range(a) | list ; '%s' % a ; '%.1f' % a ; '{}'.format(a)
"""
OPERATORS = ["+", "-", "*", "/", "//", "%", "~", "==", "!=", "<", ">=", "in", "not in", "and"]


def split_cases(table):
    return table.strip().replace("\n", " ; ").split(" ; ")
