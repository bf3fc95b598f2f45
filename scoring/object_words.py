"""Which of COCO's 80 kinds of object an English text names. The words are those that CHAIR's authors count."""

import re

# Each kind under COCO's name, with its other names. An underscore stands for a space.
_OTHER_NAMES = {
    "airplane": "air_plane airbus aircraft biplane jet jetliner monoplane plane seaplane",
    "apple": "",
    "backpack": "knapsack",
    "banana": "",
    "baseball bat": "",
    "baseball glove": "",
    "bear": "panda",
    "bed": "",
    "bench": "pew",
    "bicycle": "bike minibike trike unicycle",
    "bird": """blackbird bluebird bluejay buzzard chickadee cockatiel cockatoo condor cormorant cowbird crow duck egret
        falcon finch flamingo fowl goose gosling gull heron hummingbird kingfisher loon lorikeet macaw magpie mallard
        oriole osprey ostrich owl parakeet parrot peacock peafowl pelican pheasant pigeon puffin quail raven robin
        rooster sandpiper seabird seagull shorebird songbird sparrow swan turkey vulture warbler waterbird waterfowl
        willet woodpecker""",
    "boat": """barge battleship canoe catamaran dinghy ferry ferryboat freighter houseboat kayak lifeboat liner
        motorboat paddleboat pontoon powerboat riverboat rowboat sailboard sailboat schooner ship skiff speedboat
        steamboat steamship trawler tugboat vessel watercraft yacht""",
    "book": "",
    "bottle": "",
    "bowl": "container",
    "broccoli": "",
    "bus": "minibus trolley",
    "cake": "cheesecake coffeecake cupcake pancake shortcake",
    "car": "automobile cab coupe hatchback jeep limo minivan sedan suv taxi taxicab van",
    "carrot": "",
    "cat": "feline kitten tabby",
    "cell phone": "cellphone iphone mobile_phone phone smartphone telephone",
    "chair": "seat stool",
    "clock": "",
    "couch": "chesterfield futon loveseat recliner settee sofa",
    "cow": "bison buffalo bull calf cattle heifer holstein ox zebu",
    "cup": "",
    "dining table": "desk table",
    "dog": """beagle brindle bulldog canine chihuahua cocker collie corgi dachshund doberman doggie doggy greyhound
        hound husky labrador mutt pitbull poodle pug pup puppy retriever rottweiler schnauzer sheepdog spaniel terrier
        weimaraner whippet""",
    "donut": "bagel doughnut",
    "elephant": "",
    "fire hydrant": "hydrant",
    "fork": "",
    "frisbee": "",
    "giraffe": "",
    "hair drier": "hairdryer",
    "handbag": "briefcase purse wallet",
    "horse": "bronc bronco clydesdale colt equine foal mare mustang palomino pony racehorse stallion",
    "hot dog": "",
    "keyboard": "",
    "kite": "",
    "knife": "pocketknife",
    "laptop": "computer laptop_computer lenovo macbook netbook notebook",
    "microwave": "",
    "motorcycle": "moped motor_bike motor_cycle motorbike scooter",
    "mouse": "",
    "orange": "",
    "oven": "stove stovetop",
    "parking meter": "",
    "person": """adult baby baker bicyclist biker boy bride buyer caller camper chef child cop cowboy coworker doctor
        drinker driver father female foreigner gentleman girl grandchild groom guy hunter kid lady male man mother
        offender officer passenger patient pitcher player policeman politician rider serviceman shopper sister
        skateboarder skater skier snowboarder soldier student teenager thief traveler trespasser villager walker woman
        worker""",
    "pizza": "",
    "potted plant": "houseplant",
    "refrigerator": "freezer fridge",
    "remote": "",
    "sandwich": "burger cheeseburger hamburger sub",
    "scissors": "",
    "sheep": "ewe goat lamb ram",
    "sink": "",
    "skateboard": "",
    "skis": "ski",
    "snowboard": "",
    "spoon": "",
    "sports ball": "ball",
    "stop sign": "",
    "suitcase": "luggage suit_case",
    "surfboard": "longboard shortboard skimboard wakeboard",
    "teddy bear": "teddybear",
    "tennis racket": "racket",
    "tie": "bow bow_tie",
    "toaster": "",
    "toilet": "commode lavatory potty urinal",
    "toothbrush": "",
    "traffic light": "stop_light stoplight street_light streetlight traffic_signal",
    "train": "caboose locomotive tramway",
    "truck": "firetruck hauler lorry pickup",
    "tv": "monitor television",
    "umbrella": "",
    "vase": "",
    "wine glass": "",
    "zebra": "",
}
KINDS = frozenset(_OTHER_NAMES)

_ANIMALS = ("animal", "bear", "bird", "cat", "cow", "cub", "dog", "elephant", "giraffe", "horse", "sheep", "zebra")
# Pairs whose first word names nothing: a baby elephant is no person, and a train track no train.
_QUALIFIED = {"adult": _ANIMALS, "baby": _ANIMALS, "passenger": ("jet", "train"), "train": ("track",)}

_PLURAL_ENDINGS = (
    ("person$", "people"),
    ("man$", "men"),
    ("child$", "children"),
    ("^ox$", "oxen"),
    ("^goose$", "geese"),
    ("^mouse$", "mice"),
    ("bus$", "busses"),
    ("(?<!f)fe?$", "ves"),
    ("(?<![aeiou])y$", "ies"),
    ("(s|ch|sh|o)$", r"\1es"),
    ("$", "s"),
)
# Marks are kept, so that no pair spans two clauses: "It is hot. Dogs pant."
_WORD_OR_MARK = re.compile(r"\w+(?:-\w+)*|\S")


def _with_plurals(name: str) -> set[str]:
    return {name, *(re.sub(singular, plural, name) for singular, plural in _PLURAL_ENDINGS)}


_KIND_OF = {
    form: kind
    for kind, others in _OTHER_NAMES.items()
    for name in (kind, *others.split())
    for form in _with_plurals(name.replace("_", " "))
}
_PAIRS = {name: kind for name, kind in _KIND_OF.items() if " " in name} | {
    f"{first} {form}": _KIND_OF.get(form)
    for first, nouns in _QUALIFIED.items()
    for noun in nouns
    for form in _with_plurals(noun)
}


def kind_named(name: str) -> str:
    """COCO's name for the kind that an annotation calls `name`."""
    if (kind := _KIND_OF.get(" ".join(name.lower().replace("_", " ").split()))) is None:
        raise ValueError(f"{name!r} is none of COCO's {len(KINDS)} kinds of object, which are all that CHAIR knows")
    return kind


def mentioned_objects(text: str) -> list[str]:
    """The kind of each object that `text` names, in order and as often as it is named."""
    words = _WORD_OR_MARK.findall(text.lower())
    if not {"toilet", "toilets"}.isdisjoint(words):
        words = ["" if word in ("seat", "seats") else word for word in words]  # the toilet's, and no chair
    kinds = []
    position = 0
    while position < len(words):
        pair = " ".join(words[position : position + 2])
        kinds.append(_PAIRS[pair] if pair in _PAIRS else _KIND_OF.get(words[position]))
        position += 2 if pair in _PAIRS else 1
    return [kind for kind in kinds if kind]
