"""Open every built page in Chromium. `make browse` runs this; plain pytest does not collect it."""

import ast
import re
import shutil
import socket
import subprocess
import tempfile
from functools import cache
from html.parser import HTMLParser
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

import jupytext
import nbformat
import pytest
from playwright.sync_api import sync_playwright
from sphinx_external_toc.parsing import parse_toc_yaml

from fairacic.cli import parser

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / "_build" / "html"
PAGES = [*parse_toc_yaml(ROOT / "_toc.yml"), "genindex", "search"]
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 320, "height": 740}

UNFOLD_AND_TYPESET = """async () => {
  document.querySelectorAll('article details').forEach(fold => { fold.open = true; });
  document.querySelectorAll('.toggle-hidden').forEach(f => f.classList.remove('toggle-hidden'));
  await window.MathJax?.startup?.promise;
  await document.fonts.ready;
}"""

# Each script returns its faults. MathJax sets an unknown macro in red, and raises no error.
DESKTOP_CHECKS = {
    "erroneous mathematics": """all('mjx-merror, mjx-container [mathcolor="red"]')
        .map(e => e.dataset.mjxError ?? e.textContent)""",
    "unrendered mathematics": """all('article .math')
        .filter(e => !e.querySelector('mjx-container')).map(e => e.textContent)""",
    "markup in the prose": r"""all('article').flatMap(article => {
        const prose = article.cloneNode(true);
        prose.querySelectorAll('pre, code, .math, .sig, .cell_output, mjx-container, script, style')
            .forEach(e => e.remove());
        return prose.textContent.match(/\$\$|\$[^\s\d$][^$\n]*\$|\\[a-zA-Z(\[]+|`+|:::/g) ?? [];
    })""",
    "missing image": "all('img').filter(e => !e.naturalWidth).map(e => e.src.slice(0, 200))",
    "no alternative text": r"""all('article img')
        .filter(e => e.alt.trim().split(/\s+/).length < 3 || /\.(png|svg|jpe?g)$/.test(e.alt))
        .map(e => e.src.slice(0, 200))""",
    "raw output": r"""all('.cell_output').flatMap(
        e => e.textContent.match(/dtype: \w+|np\.float64|<(Axes|Figure|matplotlib)/g) ?? [])""",
    "figure without a numbered caption": """all('.cell_output:has(img)')
        .filter(e => !e.querySelector('.caption-number')).map(e => e.querySelector('img').alt)""",
    "formula as a tab stop": """all('mjx-container').filter(e => e.tabIndex >= 0)
        .map(e => e.textContent)""",
    "clipped code": """all('.cell_input pre')
        .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent.slice(0, 60))""",
}
# The theme may clip what overflows, so the article is measured as well as the page.
PHONE_CHECKS = {
    "sideways scroll": """all('html, article').filter(e => e.scrollWidth > e.clientWidth + 1)
        .map(e => `${e.tagName} ${e.scrollWidth}`)""",
    "clipped content": """all('article :not(span.math, mjx-container *, .visually-hidden)')
        .filter(e => e.scrollWidth > e.clientWidth + 2 && e.clientWidth > 1)
        .filter(e => /hidden|clip/.test(getComputedStyle(e).overflowX))
        .map(e => `${e.tagName}: ${e.textContent.slice(0, 60)}`)""",
    "clipped mathematics": """all('article span.math').filter(e =>
        [...e.querySelectorAll('mjx-math > *')].some(
            term => term.getBoundingClientRect().right > e.getBoundingClientRect().right + 2))
        .map(e => e.textContent)""",
    "name broken in a table": """all('article table code .pre')
        .filter(e => e.getClientRects().length > 1).map(e => e.textContent)""",
    "row label scrolls away": """all('.output, .pst-scrollable-table-container').filter(view => {
        const row = view.querySelector('tbody tr');
        if (!row || view.scrollWidth <= view.clientWidth + 1) return false;
        view.scrollLeft = view.scrollWidth;
        const label = [...row.querySelectorAll('th')].at(-1) ?? row.cells[0];
        const [labelBox, viewBox] = [label, view].map(e => e.getBoundingClientRect());
        view.scrollLeft = 0;
        return labelBox.right - viewBox.left < Math.min(labelBox.width, viewBox.width / 2) - 2;
    }).map(e => e.textContent.trim().slice(0, 60))""",
    "figure too wide to read": """all('article img')
        .filter(e => e.naturalWidth > 770).map(e => `${e.naturalWidth} px: ${e.alt}`)""",
}
# Clicks each copy button. ClipboardJS puts the text in a selected text area, and then copies it.
COPY_ALL = """() => [...document.querySelectorAll('button.copybtn')].map(button => {
  let text;
  document.execCommand = () => { text = document.activeElement.value; return true; };
  button.click();
  const language = button.closest('[class*="highlight-"]').className.match(/highlight-(\\w+)/)[1];
  return {text, language, is_cell: !!button.closest('.cell_input')};
})"""
SHELL_LANGUAGES = {"bash", "sh", "console"}
# Programs that the book tells the reader to install, and that the tests do not need.
OPTIONAL_PROGRAMS = {"conda", "dask", "git", "mamba", "pip"}
# What Jupyter would show as it is typed: a role, a directive, or a link to another chapter.
BOOK_MARKUP = re.compile(r"\{[\w:]+\}`|:::|```\{|\]\((?!<?http)|\$\$ \(|^\([\w-]+\)=", re.M)


class AnchorParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.names = {""}

    def handle_starttag(self, tag, attrs):
        self.names.update(value for key, value in attrs if key == "id")


@cache
def read_anchors(path):
    anchor_parser = AnchorParser()
    anchor_parser.feed(path.read_text(encoding="utf-8"))
    return anchor_parser.names


def is_valid_link(link):
    """Follow a link within the book. Those to other sites are not followed."""
    url = urlsplit(link)
    if url.scheme != "file":
        return True
    path = Path(url2pathname(url.path))
    if not path.is_relative_to(SITE) or not path.is_file():
        return False
    return not url.fragment or unquote(url.fragment) in read_anchors(path)


def run_checks(page, checks):
    for kind, script in checks.items():
        details = page.evaluate(
            f"() => {{ const all = s => [...document.querySelectorAll(s)]; return {script}; }}"
        )
        yield from ((kind, detail) for detail in details)


def find_broken_controls(page):
    """Operate each control by keyboard: every step must show one new image, with its caption."""
    for figure in page.locator(".fairacic-frames").all():
        images, caption = figure.locator("img"), figure.locator("[aria-live]")
        visible_images = "all => all.flatMap((e, i) => e.checkVisibility() ? [[i, e.alt]] : [])"
        for index, control in enumerate(figure.locator("input").all()):
            keys = ["Space", "Space"]
            if control.get_attribute("type") == "range":
                control.press("Home")
                keys = ["ArrowRight"] * int(control.get_attribute("max"))
            for key in keys:
                before = images.evaluate_all(visible_images)
                control.press(key)
                after = images.evaluate_all(visible_images)
                if after == before or [alt for _, alt in after] != [caption.text_content()]:
                    yield "broken control", f"control {index + 1}, on {key}"
                    break


def record_shell_commands(text):
    """Return the words of each program that bash would start for `text`, without starting any."""
    recorder = r"""PATH=/dev/null; exec 3>&1 >/dev/null
    command_not_found_handle() { printf -v words '%s\037' "$@"; printf '%s\0' "$words" >&3; }
    """
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    with tempfile.TemporaryDirectory() as directory:
        process = subprocess.run(
            ["bash", "-c", recorder + text], cwd=directory, capture_output=True, timeout=60
        )
    return [line.split("\037")[:-1] for line in process.stdout.decode().split("\0")[:-1]]


def check_shell_commands(text):
    """Raise unless each command of `text` names a program and gives it valid arguments."""
    for words in record_shell_commands(text):
        program, *arguments = words
        if program == "fairacic" and "--help" not in arguments:
            parser().parse_args(arguments)
        elif program == "make":
            subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
        elif program == "python" and arguments[0] == "-m":
            assert find_spec(arguments[1]), f"no module {arguments[1]}"
        elif program == "python" and arguments[0].endswith(".py"):
            assert (ROOT / arguments[0]).is_file(), f"no script {arguments[0]}"
        elif program not in OPTIONAL_PROGRAMS:
            assert shutil.which(program), f"no program {program}"


def check_python_code(text):
    """Raise unless `text` compiles and its imports succeed."""
    statements = ast.parse(text).body
    imports = [s for s in statements if isinstance(s, (ast.Import, ast.ImportFrom))]
    exec(compile(ast.Module(imports, []), "<copied text>", "exec"), {})


def find_copy_faults(page, name):
    """Yield a fault for each copy button whose text would not run.

    A cell's text must equal the code that the build executed. Other blocks may take hours or
    need the reader's files, so they are checked without being executed.
    """
    source = ROOT / f"{name}.md"
    cells = get_code_sources(jupytext.read(source)) if source.is_file() else []
    for block in page.evaluate(COPY_ALL):
        text, is_shell = block["text"].strip(), block["language"] in SHELL_LANGUAGES
        try:
            if not block["is_cell"]:
                (check_shell_commands if is_shell else check_python_code)(text)
            elif is_shell:
                assert not text.startswith("%%"), "the cell magic was copied"
                assert any(cell.startswith("%%bash") and cell.endswith(text) for cell in cells)
            else:
                assert text in cells, "not the cell's source"
                assert 'run("fairacic' not in text, "a shell command inside Python"
        except (Exception, SystemExit) as error:
            yield "copied text does not run", f"{text[:80]!r}: {error!r}"


def find_faults(page, name):
    """Return a (kind, detail) pair for each fault of a page."""
    faults = []

    def record_failed_request(request):
        local = request.url.startswith("file:")
        faults.append(("failed request" if local else "network request", request.url))

    page.on("requestfailed", record_failed_request)
    page.set_viewport_size(DESKTOP)
    page.goto((SITE / f"{name}.html").as_uri())
    page.evaluate(UNFOLD_AND_TYPESET)
    faults.extend(run_checks(page, DESKTOP_CHECKS))
    links = page.locator("a[href]").evaluate_all("all => all.map(e => e.href)")
    faults.extend(("broken link", link) for link in set(links) if not is_valid_link(link))
    faults.extend(find_broken_controls(page))
    faults.extend(find_copy_faults(page, name))
    page.set_viewport_size(PHONE)
    page.evaluate(
        "async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame); }"
    )
    faults.extend(run_checks(page, PHONE_CHECKS))
    page.remove_listener("requestfailed", record_failed_request)
    return faults


@pytest.fixture(scope="module")
def page():
    assert SITE.is_dir(), "run `make book` first"
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "chromium is not on the PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        # Offline, every network request fails and is recorded. One tab compiles scripts once.
        yield browser.new_page(offline=True, reduced_motion="reduce")


def get_code_sources(notebook):
    return [cell.source.strip() for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("name", PAGES)
def test_page(page, name):
    faults = find_faults(page, name)
    assert not faults, "\n".join(f"{name}: {kind}: {detail}" for kind, detail in faults)

    source = ROOT / f"{name}.md"
    if source.is_file() and "kernelspec" in (chapter := jupytext.read(source)).metadata:
        link = page.locator("a.btn-download-notebook-button").evaluate("e => e.href")
        notebook = nbformat.read(url2pathname(urlsplit(link).path), as_version=4)
        nbformat.validate(notebook)
        assert get_code_sources(notebook) == get_code_sources(chapter)
        assert notebook.metadata.kernelspec.name == "python3"
        prose = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
        assert [text for text in prose if BOOK_MARKUP.search(text)] == []


def test_each_check_can_fail(page):
    path = SITE / "book" / "notation.html"
    code_block = '<div class="highlight-{}"><div class="highlight"><pre>{}</pre></div></div>'
    faulty_blocks = [
        ("bash", "fairacic reproduce (Linux x86_64, 2 cores)"),
        ("bash", "fairacic fair --target y --exclude x data.csv"),
        ("bash", "python benchmarks/absent.py"),
        ("python", "from fairacic import absent"),
    ]
    with socket.create_server(("127.0.0.1", 0)) as server:
        planted = rf"""
            <span class="math">\(\nosuchmacro\)</span> <span class="math">\(x^1^2\)</span>
            <span class="math">\(unclosed</span> <p>$x + y$</p>
            <a href="nowhere.html">page</a> <a href="notation.html#nowhere">anchor</a>
            <img src="absent.png" alt="../_images/absent.png">
            <script src="http://127.0.0.1:{server.getsockname()[1]}/remote.js"></script>
            <div class="cell_input"><pre>{"x" * 120}</pre></div>
            <div class="fairacic-frames"><input type="range" max="2"><p aria-live></p></div>
            <div class="cell_output">dtype: float64 <img src="absent.png"></div>
            <p><span class="math">\({{{"x+" * 40}x}}\)</span></p>
            <mjx-container tabindex="0"></mjx-container>
            <div class="output" style="overflow: auto"><table style="width: 900px">
              <tr><td>label<td><code><span class="pre">broken<br>name</span></code></table></div>
            {"".join(code_block.format(*block) for block in faulty_blocks)}
            <img alt="a wide figure" src="data:image/svg+xml,
              <svg xmlns='http://www.w3.org/2000/svg' width='900' height='9'/>">
            <p style="overflow: hidden; white-space: pre">{"clipped " * 9}</p>
            <p style="width: 500px">wide</p></article>"""
        body = path.read_text(encoding="utf-8").replace("</article>", planted)
        page.route(path.as_uri(), lambda route: route.fulfill(body=body, content_type="text/html"))
        kinds = [kind for kind, _ in find_faults(page, "book/notation")]
        page.unroute_all()
    other_kinds = {"broken link", "network request", "failed request", "broken control"}
    assert set(kinds) == {*DESKTOP_CHECKS, *PHONE_CHECKS, *other_kinds, "copied text does not run"}
    assert kinds.count("copied text does not run") == len(faulty_blocks)
    assert kinds.count("erroneous mathematics") == kinds.count("broken link") == 2


def open_page(page, name, viewport=DESKTOP, query=""):
    page.set_viewport_size(viewport)
    page.goto((SITE / f"{name}.html").as_uri() + query)


def search_all(page, queries):
    """Return each query's results as (URL, snippet) pairs. The first query goes through the URL."""
    open_page(page, "search", query=f"?q={quote(queries[0])}")
    page.wait_for_selector("ul.search li")
    return page.evaluate(
        """queries => queries.map((query, index) => {
          if (index) Search.query(query);
          return [...document.querySelectorAll('ul.search li')]
            .map(e => [e.querySelector('a').href, e.querySelector('p').textContent]);
        })""",
        queries,
    )


def read_lookup_rows(page, name):
    """Return the text, target URL and level-2 heading of each table row's first cell."""
    open_page(page, name)
    return page.locator("article tbody td:first-child").evaluate_all(
        """cells => cells.map(e => ({
          text: e.textContent.trim(),
          is_link: !!e.querySelector('a'),
          url: (e.querySelector('a') ?? e.closest('section').querySelector('.headerlink')).href,
          heading: e.closest('article > section > section').querySelector('h2').textContent,
        }))"""
    )


def test_a_search_for_a_numbered_result_leads_first_to_its_section(page):
    rows = read_lookup_rows(page, "book/results")
    assert len(rows) > 90
    names = [row["text"] for row in rows]
    with_paper = search_all(page, [f"{row['heading'][:4]} {row['text']}" for row in rows])
    for row, qualified, unqualified in zip(rows, with_paper, search_all(page, names), strict=True):
        assert qualified[0][0] == row["url"], row
        # Both papers have an Algorithm 1, for example, and then the two share the first ranks.
        assert row["url"] in [url for url, _ in unqualified[: names.count(row["text"])]], row
    for results in search_all(page, ["Theorem 4.3", "thm. 4.3", "theorem 4.3 "]):
        assert results[0][0].endswith("book/theory/graphs.html#fair-theorem-4-3")


def test_a_search_for_a_term_leads_first_to_its_section(page):
    rows = [row for row in read_lookup_rows(page, "book/notation") if row["is_link"]]
    assert len(rows) > 10
    cases = [
        (form.lower(), row["url"])
        for row in rows
        for form in re.split(r", | \(", row["text"].removesuffix(")"))
    ]
    results = search_all(page, [form for form, _ in cases])
    assert [(form, r[0][0]) for (form, _), r in zip(cases, results, strict=True)] == cases
    assert all(urlsplit(url).fragment for _, url in cases)
    snippets = [snippet for result in results for _, snippet in result]
    assert [text for text in snippets if re.search(r"\\(?!n)([a-z]{2,}|[(\[])|\$\$", text)] == []


def test_a_library_name_leads_to_its_entry(page):
    [results] = search_all(page, ["dag_to_pag"])
    assert results[0][0].endswith("library.html#fairacic.graphs.dag_to_pag")
    open_page(page, "book/notation")
    page.locator("article a", has_text="graphs.dag_to_mag").click()
    page.wait_for_url("**/library.html#fairacic.graphs.dag_to_mag")


@pytest.mark.parametrize(
    ("name", "text", "entry"),
    [
        ("book/fair/your-data", "select", "FAIRRegressor"),
        ("book/fair/your-data", "groups", "FAIRRegressor.fit"),
        ("book/acic/your-data", "dag=", "ACIC"),
    ],
)
def test_a_parameter_links_to_its_entry(page, name, text, entry):
    open_page(page, name)
    link = page.locator("article").get_by_role("link", name=text, exact=True).first
    assert link.get_attribute("href").endswith(f"library.html#fairacic.{entry}")


def test_three_key_presses_reach_an_interactive_figure(page):
    open_page(page, "book/acic/characterization")
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    page.wait_for_selector(".fairacic-frames input:focus", timeout=5000)


def test_each_usage_line_parses_with_each_of_its_options(page):
    open_page(page, "book/reference/command")
    usage_lines = page.locator(".usage pre").all_text_contents()
    assert len(usage_lines) >= 5
    for usage in usage_lines:
        # Repeated values are left out, a choice becomes its first value, and a placeholder 1.
        line = re.sub(r" \[\S+ \.\.\.\]", "", " ".join(usage.split()))
        line = re.sub(r"\b[A-Z][A-Z_]*\b", "1", re.sub(r"\{([^,}]+)[^}]*\}", r"\1", line))
        for kept in ["", *re.findall(r"\[-[^]]*\]", line)]:
            filled = line.replace(kept, kept[1:-1]) if kept else line
            parser().parse_args(re.sub(r"\[[^]]*\]", "", filled).split()[1:])


@pytest.mark.parametrize("action", ["click", "keyboard"])
def test_a_figure_enlarges_on_a_phone(page, action):
    open_page(page, "book/theory/identification", PHONE)
    image, enlarged = page.locator(".cell_output img").first, page.locator("dialog.enlarged img")
    if action == "click":
        image.click()
    else:
        image.press("Enter")
    assert enlarged.bounding_box()["width"] >= image.evaluate("e => e.naturalWidth") > 320
    page.keyboard.press("Escape")
    enlarged.wait_for(state="detached")
