import pytest

from dhpv.scoring.object_words import KINDS, mentioned_objects


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("A Woman's puppy sits on the sofa.The dog sleeps.", "person,dog,couch,dog"),
        ("Men, ladies, children and people", "person,person,person,person"),
        ("buses, knives, mice, geese, calves, benches, skis", "bus,knife,mouse,bird,cow,bench,skis"),
        ("Two hot dogs, teddy bears and wine glasses", "hot dog,teddy bear,wine glass"),
        ("a laptop computer, a bow tie, a motor bike, an iPhone", "laptop,tie,motorcycle,cell phone"),
        ("It is hot. Dogs pant.", "dog"),
        ("Baby elephants, a baby, a baby animal", "elephant,person"),
        ("A passenger train on train tracks", "train"),
        ("The seat of the toilet. A toilet seat.", "toilet,toilet"),
        ("A seat", "chair"),
        ("Nobody cares for skies, a carpet, glasses or a cat-like business", ""),
        ("", ""),
    ],
)
def test_mentions(text, kinds):
    assert ",".join(mentioned_objects(text)) == kinds


def test_each_of_the_80_kinds_names_itself_once():
    assert len(KINDS) == 80
    assert all(mentioned_objects(f"A {kind} here") == [kind] for kind in KINDS)
