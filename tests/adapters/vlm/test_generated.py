from hypothesis import given
from hypothesis import strategies as st

from nori_adapters.vlm.generated import GeneratedText


@given(st.text("ab \né😀", max_size=20), st.lists(st.text("ab \né", min_size=1, max_size=3), max_size=2))
def test_the_pieces_add_up_to_the_text_before_the_first_stop(text, stops):
    generated, pieces, data = GeneratedText(stops), [], text.encode()
    for size in range(1, len(data) + 1):  # a token a byte, so characters arrive in parts
        pieces.append(generated.advance(data[:size].decode(errors="replace")))
        if generated.has_met_stop:
            break
    assert "".join([*pieces, generated.rest()]) == generated.text
    assert generated.has_met_stop == any(stop in text for stop in stops)
    assert not any(stop in generated.text for stop in stops)
    assert text.lstrip().startswith(generated.text) if generated.has_met_stop else generated.text == text.strip()


def test_a_piece_comes_as_soon_as_it_is_settled():
    generated = GeneratedText(["END"])
    assert [generated.advance(text) for text in (" a", " a E", " a Eb", " a Eb END x")] == ["a", "", " Eb", ""]
