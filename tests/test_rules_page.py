import rules_page


def test_the_page_of_rules_is_current():
    assert rules_page.PATH.read_text() == rules_page.page(), "run `make docs`"
