"""From a value in one letter to a replay of all that share it, mended."""

import pytest
from playwright.sync_api import expect

from browsing import follow, press, rows, shows
from formats import DECODE, FORMATS, fail_in_each_format, order, read_replayed, write_schemas
from rig import KEEP

LINK = '[[link]]\nname = "Shop"\nurl = "https://shop.example/orders/{body.id}"\n'


@pytest.fixture
def shop(desk):
    write_schemas(desk)
    desk.declare_queue("orders", dead="dead")
    return desk.start(KEEP + DECODE + LINK)


def test_a_value_leads_to_its_letters_which_are_mended_and_replayed(shop, visit):
    fail_in_each_format(shop, "B*A")
    shop.fail("orders", '{"customer": {"country": "BRA"}}')
    protobuf = shop.wait_for_letters(len(FORMATS) + 1)[1]
    page = visit(shop, f"/letters/{protobuf['id']}")
    shows(page, "Decoded from Protobuf shop.Order")
    expect(page.get_by_role("link", name="Shop ↗")).to_have_attribute(
        "href", f"https://shop.example/orders/{2**53 + 1}"
    )

    follow(page, '"B*A"')
    expect(rows(page)).to_have_count(len(FORMATS))
    follow(page, f"Mend {len(FORMATS)}…")
    fields = page.get_by_label("Set", exact=True)
    expect(fields).to_have_value("body.customer.country=")
    fields.fill("country=BR")
    press(page, "Preview")
    shows(page, "as in body.country")
    expect(fields).to_have_value("country=BR")
    fields.fill("body.customer.country=BR")
    press(page, "Preview")
    expect(page.locator("ins").first).to_contain_text('"country": "BR"')
    press(page, f"Mend {len(FORMATS)} letters")

    follow(page, f"Replay {len(FORMATS)}…")
    with page.expect_navigation():
        page.get_by_role("main").get_by_role("button", name=f"Replay {len(FORMATS)}").click()
    assert read_replayed(shop) == dict.fromkeys(FORMATS, order("BR"))
    assert len(shop.letters("--state", "review")) == 1


@pytest.mark.only("built_in")
def test_the_filter_bar_has_fields_and_the_editor_has_the_decoded_body(shop, visit):
    form = FORMATS["gzip_cbor"]
    for country in ["BRA", "DE"]:
        shop.fail("orders", form.write(order(country)), message_id=country, headers={"a.b": 1}, **form.properties)
    shop.wait_for_letters(2)
    page = visit(shop, "/letters")

    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Field").fill("body.customer.country!=DE")
    press(page, "Apply")
    expect(rows(page)).to_have_count(1)
    follow(page, "BRA")
    follow(page, "Edit")
    page.get_by_label("Body").fill(page.get_by_label("Body").input_value().replace("BRA", "BR"))
    press(page, "Review the changes")
    expect(page.locator("ins")).to_have_text('"country": "BR"')
    press(page, "Save")

    with page.expect_navigation():
        page.get_by_role("row", name="a.b").get_by_role("link").click()
    expect(rows(page)).to_have_count(2)
    shop.run("letters", "replay", "--field", "properties.message_id=BRA", "--yes")
    assert form.read(shop.get("orders").body) == order("BR")
