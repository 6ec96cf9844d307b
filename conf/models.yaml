# Model profiles. Every backend takes a model's default batch from here, so that frameworks run the same one.
# activations: fp32 megabytes that PyTorch keeps of one image for the backward pass, at image_size.
# gmacs: billions of multiply-adds in one image's forward pass, as torchvision lists them. Only for time estimates.
# batch: a factor on the card's gpu.batch, for a model that is too light to fill a card at that.
resnet18: {image_size: 224, parameters: 11689512, activations: 22.2, gmacs: 1.81}
resnet34: {image_size: 224, parameters: 21797672, activations: 32.3, gmacs: 3.66}
resnet50: {image_size: 224, parameters: 25557032, activations: 86.1, gmacs: 4.09}
resnet101: {image_size: 224, parameters: 44549160, activations: 127.3, gmacs: 7.8}
resnet152: {image_size: 224, parameters: 60192808, activations: 178.0, gmacs: 11.51}
vgg11: {image_size: 224, parameters: 132863336, activations: 48.9, gmacs: 7.61}
vgg16: {image_size: 224, parameters: 138357544, activations: 73.4, gmacs: 15.47}
vgg19: {image_size: 224, parameters: 143667240, activations: 78.6, gmacs: 19.63}
alexnet: {image_size: 224, parameters: 61100840, activations: 3.7, gmacs: 0.71, batch: 4}
googlenet: {image_size: 224, parameters: 6624904, activations: 48.2, gmacs: 1.5}
inception_v3: {image_size: 299, parameters: 23834568, activations: 98.3, gmacs: 5.71}
efficientnet_b0: {image_size: 224, parameters: 5288548, activations: 88.4, gmacs: 0.39}
vit_b_16: {image_size: 224, parameters: 86567656, activations: 154.9, gmacs: 17.56}
