# awk -f header.awk HEADER TEMPLATE: prints the template, with the header as a manual page in place
# of the line %HEADER. The opening comment becomes prose, and a "---- Title ----" comment a section.
# From the first of those on, each declaration is shown with its comment below it.

function add(line) { page = page line "\n" }

function escaped(text) {
    gsub(/\\/, "\\\\e", text)
    gsub(/-/, "\\-", text)
    gsub(/`/, "", text)
    return "\\&" text
}

function prose(text) {
    text = escaped(text)
    gsub(/weir_[a-z_]+\(\)|WEIR_[A-Z_]+/, "\\fB&\\fR", text)
    return text
}

# An indented line is an example, and a paragraph may open with a title of one word.
function add_to_opening(text) {
    if (in_example && text !~ /^ /) add(".fi")
    if (!in_example && text ~ /^ /) add(".nf")
    in_example = text ~ /^ /
    if (text == "") {
        starts_paragraph = 1
        return
    }
    if (starts_paragraph && match(text, /^[A-Z][a-z]+\. /)) {
        add(".SS " substr(text, 1, RLENGTH - 2))
        text = substr(text, RLENGTH + 1)
    } else if (starts_paragraph) {
        add(".PP")
    }
    starts_paragraph = 0
    add(in_example ? escaped(text) : prose(text))
}

function end_declaration() {
    if (code == "") return
    add((starts_section ? "" : ".PP\n") ".nf\n" code ".fi")
    if (comment != "") add(".RS 4\n" comment ".RE")
    code = comment = ""
    starts_section = 0
}

FNR != NR { if ($0 == "%HEADER") printf "%s", page; else print; next }

/^\/\* ---- / {
    end_declaration()
    gsub(/^\/\* ---- | ---- \*\/$/, "")
    add(".SH " toupper($0))
    in_body = starts_section = 1
    next
}
/^(\/\*| \*\/)$/ { end_declaration(); next }
/^(\/| )\*/ {
    end_declaration()
    gsub(/^(\/| )\* ?| \*\/$/, "")
    if (in_body) comment = comment ($0 == "" ? ".PP" : prose($0)) "\n"
    else add_to_opening($0)
    next
}
/^#ifdef/ { end_declaration(); in_body = 0 }
!in_body { next }
/^$/ && !in_braces { end_declaration(); next }
{
    if (/[{]$/) in_braces = 1
    if (/^[}]/) in_braces = 0
    if (sub(/^WEIR_API /, "")) is_call = 1
    else if (is_call) sub(/^         /, "")
    code = code (is_call ? "\\fB" escaped($0) "\\fR" : escaped($0)) "\n"
    if (/;$/) is_call = 0
}
