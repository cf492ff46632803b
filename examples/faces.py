"""Train a face detector, save it for OpenCV, and run it on some photos.

    python examples/faces.py FACES BACKGROUNDS PHOTO...

FACES is a folder of pictures cropped to a face, and BACKGROUNDS a folder of pictures with no faces in them.
"""

import argparse

from stumpwise.vision import detect, save_cascade, train_cascade

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("faces")
parser.add_argument("backgrounds")
parser.add_argument("photos", nargs="+")
parser.add_argument("--stages", type=int, default=15)
arguments = parser.parse_args()


def report(progress):
    if progress.cascade:
        print(f"stage {progress.stage}: {progress.stumps} stumps pass {progress.false_alarm_rate:.0%} of its negatives")


cascade = train_cascade(arguments.faces, arguments.backgrounds, n_stages=arguments.stages, progress=report)
save_cascade(cascade, "faces.xml")
for photo in arguments.photos:
    print(photo, *detect(cascade, photo), sep="\n  ")
