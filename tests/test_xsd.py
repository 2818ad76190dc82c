"""XSD, against xmlschema's own decoding of the same documents."""

import re

import pytest
import xmlschema

from schemac.compiler.diagnostics import CompileError
from schemac.compiler.frontends.located_json import position_of
from schemac.compiler.frontends.xsd import to_json_schema

from .conftest import write_files


def xsd(body, namespace="urn:shop"):
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema" xmlns:o="urn:other"
  xmlns="{namespace}" targetNamespace="{namespace}" elementFormDefault="qualified">
{body}</xs:schema>"""


SHOP = xsd("""<xs:element name="catalog"><xs:complexType><xs:sequence>
  <xs:element name="book" type="Book" maxOccurs="unbounded"/>
</xs:sequence></xs:complexType></xs:element>
<xs:complexType name="Book">
  <xs:annotation><xs:documentation>On the shelf of
    a café.</xs:documentation></xs:annotation>
  <xs:sequence>
    <xs:element name="code" type="xs:string"/>
    <xs:element name="pages" type="xs:unsignedShort" nillable="true" minOccurs="0"/>
    <xs:element name="stock" type="xs:int" default="5" minOccurs="0"/>
    <xs:choice minOccurs="0" maxOccurs="unbounded">
      <xs:element name="tag" type="xs:string"/>
      <xs:element name="part" type="Book"/>
    </xs:choice>
    <xs:element name="price" minOccurs="0"><xs:complexType><xs:simpleContent>
      <xs:extension base="xs:decimal">
        <xs:attribute name="currency" type="Currency" default="EUR"/>
      </xs:extension>
    </xs:simpleContent></xs:complexType></xs:element>
    <xs:element name="size" type="Sizes" minOccurs="0"/>
    <xs:element ref="note" minOccurs="0"/>
    <xs:element name="by" type="Party" minOccurs="0"/>
    <xs:element name="date" type="xs:date" minOccurs="0"/>
  </xs:sequence>
  <xs:attribute name="id" type="xs:long"/>
  <xs:attribute name="used" type="xs:boolean" default="0"/>
</xs:complexType>
<xs:simpleType name="Currency"><xs:restriction base="xs:token">
  <xs:enumeration value="EUR"/><xs:enumeration value="USD"/>
</xs:restriction></xs:simpleType>
<xs:simpleType name="Sizes"><xs:list itemType="xs:float"/></xs:simpleType>
<xs:element name="note" type="xs:string" abstract="true"/>
<xs:element name="blurb" type="xs:string" substitutionGroup="note"/>
<xs:complexType name="Party"><xs:sequence>
  <xs:element name="name" type="xs:string"/>
</xs:sequence></xs:complexType>
<xs:complexType name="Firm"><xs:complexContent><xs:extension base="Party">
  <xs:sequence><xs:element name="staff" type="xs:int"/></xs:sequence>
  <xs:attribute name="listed" type="xs:boolean" default="true"/>
</xs:extension></xs:complexContent></xs:complexType>
""")
BOOKS = """<catalog xmlns="urn:shop" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
<book id="9007199254740993" used="1">
  <code>007</code><pages> +012 </pages><stock/><tag>a</tag>
  <part><code>1.10</code><tag>b</tag><tag>c</tag><by><name>Ann</name></by></part>
  <price currency="USD">9.50</price><size>1.5 2
    INF</size><blurb>Good</blurb>
  <by xsi:type="Firm" listed="false"><name>Acme</name><staff>3</staff></by>
  <date>2024-05-31</date>
</book>
<book><code>true</code><pages xsi:nil="true"/><price>3</price><size>4</size></book>
</catalog>"""


def plain(value):
    """Without what is absent, and without the marks of attributes and of text."""
    if isinstance(value, list):
        return list(map(plain, value))
    if not isinstance(value, dict):
        return value
    return {
        "#text" if key == "$" else key.lstrip("@"): plain(each)
        for key, each in value.items()
        if each not in (None, [], {"@xsi:nil": "true"}) and "xmlns" not in key
    }


def properties(build, content, rest=""):
    text = xsd(f'<xs:complexType name="T">{content}</xs:complexType>{rest}')
    return to_json_schema(build.write("t.xsd", text), [])[0]["$defs"]["T"]["properties"]


def element(name, type_="xs:int", more=""):
    return f'<xs:element name="{name}" type="{type_}" {more}/>'


def test_values_are_those_that_xmlschema_decodes(build):
    path = build.write("shop.xsd", SHOP)
    package = build.files(path, "--root", "book")

    rows = package.load(build.write("books.xml", BOOKS)).to_records()

    assert plain(rows) == plain(xmlschema.XMLSchema(path).decode(BOOKS)["book"])


def test_definitions_have_names_comments_and_positions(build):
    document, roots = to_json_schema(build.write("shop.xsd", SHOP), [])

    defs = document["$defs"]
    assert roots == ["catalog"]
    assert defs["book"] == {"$ref": "#/$defs/Book", "xml": {"name": "book"}}
    assert defs["Book"]["description"] == "On the shelf of a café."
    assert defs["price"]["properties"]["currency"]["enum"] == ["EUR", "USD"]
    assert defs["Book"]["properties"]["date"]["format"] == "date"
    assert str(position_of(defs["Book"]["properties"]["code"])).endswith("xsd:11:5")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "ISO-8859-1"])
def test_a_file_as_people_save_it_reads_the_same(build, tmp_path, encoding):
    text = SHOP.replace("UTF-8", encoding) if encoding.isupper() else SHOP
    (tmp_path / "s.xsd").write_text(f"\n\n{text}", encoding, newline="\r\n")

    document, _ = to_json_schema(tmp_path / "s.xsd", [])

    assert document == to_json_schema(build.write("s.xsd", SHOP), [])[0]
    assert position_of(document["$defs"]["Book"]).line == 9


def test_a_schema_may_be_marked_as_version_one_only(build):
    marks = 'xmlns:vc="http://www.w3.org/2007/XMLSchema-versioning" vc:maxVersion="1.1"'
    path = build.write("s.xsd", SHOP.replace("<xs:schema", f"<xs:schema {marks}"))

    assert to_json_schema(path, [])[1] == ["catalog"]


def test_an_element_is_a_list_if_it_can_occur_twice(build):
    a, b, c, d = map(element, "abcd")
    found = properties(
        build,
        f"""<xs:sequence>{a}<xs:choice>{b}<xs:sequence>{a}{b}</xs:sequence></xs:choice>
        <xs:group ref="G" maxOccurs="2"/>{d}{element("e", more='minOccurs="0" maxOccurs="0"')}
        </xs:sequence><xs:attribute name="d" type="xs:boolean"/>""",
        f'<xs:group name="G"><xs:sequence>{c}</xs:sequence></xs:group>',
    )

    types = {name: each["type"] for name, each in found.items()}
    assert types == {"a": "array", "b": "integer", "c": "array", "d": "integer", "@d": "boolean"}  # fmt: skip


@pytest.mark.parametrize(
    "simple, expected",
    [
        ('<xs:union memberTypes="xs:int xs:double"/>', {"type": "number"}),
        ('<xs:union memberTypes="xs:int xs:date"/>', {"type": "string"}),
        ('<xs:list itemType="xs:NMTOKEN"/>', {"type": "string"}),
        ('<xs:restriction base="xs:dateTimeStamp"/>', {"type": "string", "format": "date-time"}),
        ('<xs:restriction base="xs:byte"><xs:enumeration value="01"/></xs:restriction>',
         {"type": "integer", "enum": [1]}),
    ],
)  # fmt: skip
def test_simple_types(build, simple, expected):
    content = f"<xs:all>{element('x', 'S')}</xs:all>"
    rest = f'<xs:simpleType name="S">{simple}</xs:simpleType>'

    assert properties(build, content, rest) == {"x": expected}


def test_what_the_schema_leaves_open_is_kept(build):
    text = xsd(
        """<xs:import namespace="urn:other" schemaLocation="http://localhost/o.xsd"/>
    <xs:element name="p"><xs:complexType mixed="true"><xs:sequence>
      <xs:element name="free"/><xs:element ref="o:far"/><xs:any processContents="skip"/>
    </xs:sequence><xs:attribute ref="o:near"/></xs:complexType></xs:element>"""
    )

    schema = to_json_schema(build.write("p.xsd", text), [])[0]["$defs"]["p"]

    assert schema["additionalProperties"] == {}
    assert schema["properties"] == {
        "near": {"type": "string", "xml": {"attribute": True}},
        "#text": {"type": "string"},
        "free": {},
        "far": {},
    }


def test_other_files_are_found_here_and_never_fetched(tmp_path):
    main = """<xs:include schemaLocation="parts\\b.xsd"/>
    <xs:import namespace="urn:other" schemaLocation="http://localhost/v1/o.xsd"/>
    <xs:import namespace="urn:other" schemaLocation="more.xsd"/>
    <xs:import namespace="http://www.w3.org/1999/xlink" schemaLocation="http://localhost/x"/>
    <xs:element name="a"><xs:complexType xmlns:x="http://www.w3.org/1999/xlink">
      <xs:group ref="o:G"/><xs:attributeGroup ref="o:A"/><xs:attribute ref="x:href"/>
    </xs:complexType></xs:element>"""
    group = f'<xs:group name="G"><xs:all>{element("n")}</xs:all></xs:group>'
    part = '<xs:element name="b"><xs:complexType/></xs:element>'
    write_files(
        tmp_path,
        {
            "a.xsd": xsd(main),
            "parts/b.xsd": xsd(f'<xs:include schemaLocation="../a.xsd"/>{part}'),
            "lib/o.xsd": xsd(group, "urn:other"),
            "more.xsd": xsd('<xs:attributeGroup name="A"/>', "urn:other"),
        },
    )

    document, roots = to_json_schema(tmp_path / "a.xsd", [tmp_path / "lib"])

    assert sorted(roots) == ["a", "b"]
    assert list(document["$defs"]["a"]["properties"]) == ["href", "n"]
    assert position_of(document["$defs"]["b"]).file == str(tmp_path / "parts/b.xsd")
    with pytest.raises(CompileError, match="a.xsd:9:.*download http://localhost/v1/o"):
        to_json_schema(tmp_path / "a.xsd", [])


@pytest.mark.parametrize(
    "text, message",
    [
        (xsd(element("a", "Nope")), "4:1: unknown type"),
        (xsd('\n <xs:elemnt name="a"/>'), "5:2: .*elemnt"),
        (SHOP.replace("xs:token", "xs:tokn"), "31:32: .*xs:tokn"),
        (xsd('<xs:element name="a">'), "4:24: invalid XML: mismatched tag"),
        (xsd('<xs:include schemaLocation="b.xsd"/>'), "4:1: .* put b.xsd beside"),
        (xsd(element("a", more='default="x"')), "4:1: .*default"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "t.txt">]><a>&e;</a>', "&e; is in another file"),
        ('<!DOCTYPE a [<!ENTITY e "x"><!ENTITY f "&e;&e;">]><a/>', "&f; .* other entities"),
        ("<schema/>", "1:1: expected an xs:schema"),
        ("", "1:1: invalid XML"),
    ],
    ids=lambda each: re.sub(r"\W", "", each)[-20:],
)  # fmt: skip
def test_an_error_has_its_position(build, text, message):
    with pytest.raises(CompileError, match=message):
        to_json_schema(build.write("t.xsd", text), [])


def test_a_file_of_types_alone_gives_a_root(schemac, tmp_path):
    (tmp_path / "types.xsd").write_text(
        '<schema xmlns="http://www.w3.org/2001/XMLSchema"><complexType name="Point">'
        '<attribute name="x" type="int"/></complexType></schema>'
    )

    assert schemac("inspect", "types.xsd")[1].startswith("Point (1 type, 1 field)")
